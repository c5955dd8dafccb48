"""Reads a file of any kind, and shows its launches in ways that are easy to compare."""

from textwrap import dedent

from verlc.core.source import Position, Source
from verlc.core.unknown import PLACEHOLDER
from verlc.frontend.embedded import kind_of
from verlc.frontend.embedded.reading import read_embedded
from verlc.frontend.launch import Environment, Word

LAUNCH = "python3 -m verl.trainer.main_ppo"


def read(name, text, *arguments, variables=(), complete=False, directory="/work"):
    words = [Word(word, Position("<command line>", line, 1, len(word))) for line, word in enumerate(arguments, 1)]
    source = Source(str(name), dedent(text.replace("LAUNCH", LAUNCH)))
    return read_embedded(kind_of(str(name)), source, words, Environment(dict(variables), complete), str(directory))


def commands(launches):
    """Each launch's words as one line, with `?` for an unknown."""
    return [PLACEHOLDER.sub("?", " ".join(word.text for word in launch.words)) for launch in launches]


def written(analysis, position):
    line = analysis.sources[position.file].line(position.line)
    return line[position.column - 1 :][: position.length]


def misplaced(analysis):
    """The overrides at whose place something else than their key is written."""
    words = (word for launch in analysis.launches for word in launch.words if "." in word.text.partition("=")[0])
    words = (word for word in words if word.position.file != "<command line>")
    places = ((word.text.partition("=")[0].lstrip("+"), written(analysis, word.position)) for word in words)
    return [(key, text) for key, text in places if not text.lstrip("+'\"").startswith(key)]


def cases_in(path):
    """By title. A line `### TITLE` starts each."""
    return dict(case.split("\n", 1) for case in path.read_text().split("### ")[1:])
