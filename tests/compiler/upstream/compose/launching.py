"""Composing a list of words with verlc, and with the real libraries."""

import warnings
from pathlib import Path
from typing import NamedTuple

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import OmegaConf, open_dict

from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.core.trees import flatten
from verlc.frontend.launch import Analysis, Environment, Launch, Word
from verlc.upstream.compose import compose
from verlc.upstream.config import Config
from verlc.upstream.profiles import load_profile

REFUSED = "refused"


class Outcome(NamedTuple):
    config: Config | None
    analysis: Analysis

    @property
    def codes(self):
        return [diagnostic.code for diagnostic in self.analysis.diagnostics]

    @property
    def only(self):
        (diagnostic,) = self.analysis.diagnostics
        return diagnostic

    @property
    def verdict(self):
        refused = any(diagnostic.severity == "error" for diagnostic in self.analysis.diagnostics)
        return REFUSED if refused else typed(self.config.tree)


def typed(tree):
    """A form in which 1, 1.0 and True differ and NaN equals itself."""
    return {key: repr(value) for key, value in flatten(tree).items()}


def launch_of(
    profile, words, *, module=None, sys_path=(), document=None, variables=None, complete=True, directory=None
):
    placed = tuple(Word(text, Position(COMMAND_LINE, line, 1, len(text))) for line, text in enumerate(words, 1))
    environment = Environment(variables or {}, complete)
    source = Source.read(document) if document else None
    folder, sys_path = str(directory or Path.cwd()), tuple(map(str, sys_path))
    return Launch(module or profile.module, placed, environment, folder, document=source, sys_path=sys_path)


def _compose(profile, words, options):
    analysis = Analysis(sources={COMMAND_LINE: Source.of_words(words)})
    return Outcome(compose(launch_of(profile, words, **options), profile, analysis), analysis)


def verl(*words, **options):
    return _compose(load_profile("verl-0.9.0"), words, options)


def easyr1(*words, **options):
    return _compose(load_profile("easyr1-b44b311"), words, options)


def real_hydra(folder, name, words):
    """Hydra's resolved config, or REFUSED."""
    setbase(None)
    loader = ConfigLoaderImpl(create_config_search_path(str(folder)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            config = loader.load_configuration(name, list(words), RunMode.RUN)
            with open_dict(config):
                del config["hydra"]
            return typed(OmegaConf.to_container(config, resolve=True))
    except Exception:
        return REFUSED


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def each_word(text):
    return text.split()


def launched(profile, module, *words, **options):
    """Composes a launch of any module, against a profile or its id."""
    profile = load_profile(profile) if isinstance(profile, str) else profile
    return _compose(profile, words, {"module": module, **options})
