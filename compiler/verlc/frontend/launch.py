"""What reading an input yields: the trainer commands that it would start."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.core.unknown import Unknowns

TRAINER_SECTIONS = ("actor_rollout_ref", "algorithm", "critic", "data", "reward_model", "trainer", "worker")
"""The top-level keys that mark a trainer's config before its release is known."""
TRAINER_OVERRIDE = rf"(?:{'|'.join(TRAINER_SECTIONS)})\.[\w.]+="


class Word(NamedTuple):
    """One argument as the process would receive it."""

    text: str
    position: Position
    """Where the word is written: in the command, or in the array or variable that carried it there."""
    assigned_at: Position | None = None
    """For `key=$X`, the assignment that gave X its value."""


class Environment(NamedTuple):
    """Variables that are known. The others are unset if `complete`, and unknown if not."""

    variables: Mapping[str, str] = {}
    complete: bool = False


class Assumption(NamedTuple):
    """Something that verlc assumed, such as a variable's default or a probe's failure."""

    message: str
    position: Position | None
    unset: str | None = None
    """The variable, if all that is assumed is that the caller has not set it."""


@dataclass(frozen=True)
class Launch:
    """`python -m MODULE WORD...`, with the environment and working directory that it would have."""

    module: str
    words: tuple[Word, ...]
    environment: Environment
    directory: str
    """Absolute, unless it holds an unknown."""
    position: Position | None = None
    exports: Mapping[str, str] = field(default_factory=dict)
    """The part of the environment that the script itself set."""
    document: Source | None = None
    """An upstream YAML that was given in place of a script. The words apply on top of it."""
    condition: str | None = None
    """For a launch off the likely path, what leads to it: "when `MODE` is `fast`"."""
    sys_path: tuple[str, ...] = ()
    """The folders in which Python would look for the module, the most likely first."""
    folders: tuple[Path, ...] = ()
    """From the input's own folder up to the root of its project."""
    processes: int | None = None
    """How many copies of the module `torchrun` starts on all nodes together, if the script says."""


class Analysis:
    """Everything learned from one input. Later stages add to its sources, assumptions and unknowns."""

    def __init__(
        self,
        launches: Iterable[Launch] = (),
        *,
        diagnostics: Iterable[Diagnostic] = (),
        unknowns: Unknowns | None = None,
        sources: dict[str, Source] | None = None,
    ) -> None:
        self.launches = list(launches)
        self.alternatives: list[Launch] = []
        """The launches on the other paths through branches that depend on an unknown."""
        self.called: set[str] = set()
        """The scripts that this one sources or runs."""
        self.diagnostics = list(diagnostics)
        self.assumptions: list[Assumption] = []
        self.unknowns = Unknowns() if unknowns is None else unknowns
        self.sources = {} if sources is None else sources
        """Every text that a position refers to, by name."""

    def with_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> "Analysis":
        other = Analysis()
        vars(other).update(vars(self), diagnostics=list(diagnostics))
        return other
