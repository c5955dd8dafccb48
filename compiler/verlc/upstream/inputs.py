"""Reading any kind of INPUT, together with the words after `--`, into launches."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from verlc.core.diagnostics import Rule
from verlc.core.errors import InputError
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.frontend.embedded import is_task, kind_of
from verlc.frontend.launch import Analysis, Environment, Launch, Word
from verlc.frontend.project import Project, started_from
from verlc.upstream.detect import system_of_keys
from verlc.upstream.profiles import load_profile, newest_profiles

NOT_PASSED_ON = Rule(
    "overrides-not-passed-on",
    "warning",
    """The script ignores its arguments, so only verlc applies the overrides.

    You gave words after `--`, but the script does not hand its arguments to the trainer. verlc applies them so that
    you can see their effect; bash would drop them. End the command with `"$@"`.""",
)

_RAY_FIELDS = frozenset(("conda", "env_vars", "excludes", "pip", "py_executable", "py_modules", "uv", "working_dir"))
_OVERRIDE = r"[+~]*[\w.@/-]+=|~[\w.@/-]+$"
_READS_ARGUMENTS = r"\$\{?[@*1-9]|\bgetopts\b"
_OTHER_SCRIPT = r"""(?m)^[^#\n]{0,200}?(?:\b(?:bash|sh|source)|(?<!\S)\.) +["']?([\w.][\w./-]*)"""


def read_input(
    source: Source | None, words: Sequence[str], environment: Environment, module: str | None
) -> tuple[bool, Analysis]:
    """Whether the input is a script, and what it launches. A config or bare words launch `module`, or the trainer."""
    arguments = tuple(Word(text, Position(COMMAND_LINE, line, 1, len(text))) for line, text in enumerate(words, 1))
    analysis = script = _read_script(source, arguments, environment) if source else None
    if analysis is None:
        if source and _is_ray_environment(source.text):
            message = f"{source.name} is a runtime environment for Ray, not a job's config"
            raise InputError(message, "name the script that hands it to `ray job submit`")
        if source and declares_recipe(source):
            message = f"{source.name} is already a recipe, not a job for verl or EasyR1"
            raise InputError(message, "check it with `verlc validate`, and give it to `verlc train` or `translate`")
        module = module or load_profile(system_of_keys(source, list(words)) or newest_profiles()[0].system).module
        position = Position(source.name, 1, 1) if source else None
        analysis = Analysis([Launch(module, arguments, environment, str(Path.cwd()), position, document=source)])
    if source:
        analysis.sources.setdefault(source.name, source)
    analysis.sources[COMMAND_LINE] = Source.of_words(words)
    return script is not None, analysis


def declares_recipe(source: Source) -> bool:
    return re.search(r"""^\ufeff?["']?recipe_format["']? *:""", source.text, re.MULTILINE) is not None


def _is_ray_environment(text: str) -> bool:
    names = set(re.findall(r"(?m)^\ufeff?(\w+) *:", text))
    return bool(names) and names <= _RAY_FIELDS


def _read_script(source: Source, arguments: Sequence[Word], environment: Environment) -> Analysis | None:
    """None for a YAML file that is not a task with a script in it."""
    kind = kind_of(source.name)
    if kind == "yaml" and not is_task(source.text):
        return None
    # A YAML config needs no bash evaluator, and a script needs no other reader.
    if kind:
        from verlc.frontend.embedded.reading import read_embedded

        read = partial(read_embedded, kind)
    else:
        from verlc.frontend.shell import read_script

        read = partial(read_script)
    analysis = read(source, arguments, environment, str(Path.cwd()))
    if folder := _better_directory(source, analysis):
        analysis = read(source, arguments, environment, str(folder))
        analysis.assumptions.append(started_from(folder, Position(source.name, 1, 1)))
    _add_dropped_overrides(source, arguments, analysis)
    return analysis


def _better_directory(script: Source, analysis: Analysis) -> Path | None:
    """A folder above the script that has more of its `$PWD/...` paths and other scripts than the working directory."""
    here = Path.cwd()
    words = (word.text for launch in analysis.launches for word in launch.words)
    paths = {path for word in words if (path := word.partition(f"{here}/")[2])}
    if any(found.code == "unchecked-script" for found in analysis.diagnostics):
        paths.update(re.findall(_OTHER_SCRIPT, script.text))
    if not paths:
        return None
    folders = (here, *Project.around(script.name).folders)
    home = max(folders, key=lambda folder: sum(os.path.exists(f"{folder}/{path}") for path in paths))
    return None if home == here else home


def _add_dropped_overrides(script: Source, arguments: Sequence[Word], analysis: Analysis) -> None:
    """EasyR1's examples have no `"$@"`, yet whoever writes an override after `--` means it to apply."""
    if not arguments:
        return
    passed = {word.text for launch in analysis.launches for word in launch.words}
    is_bash = kind_of(script.name) is None
    has_own_options = not is_bash or re.search(_READS_ARGUMENTS, script.text) is not None
    dropped = [
        word
        for word in arguments
        if word.text not in passed
        and (override := re.match(_OVERRIDE, word.text))
        and ("." in override[0] or not has_own_options)
    ]
    if dropped and analysis.launches:
        analysis.launches = [replace(launch, words=(*launch.words, *dropped)) for launch in analysis.launches]
        analysis.alternatives = [replace(launch, words=(*launch.words, *dropped)) for launch in analysis.alternatives]
        message = "this command does not take the script's arguments, so verlc added the overrides after `--` itself"
        remedy = 'end the command with `"$@"` if bash is to apply them too' if is_bash else "write them in the file"
        analysis.diagnostics.append(NOT_PASSED_ON.at(analysis.launches[0].position, message, help=remedy))
