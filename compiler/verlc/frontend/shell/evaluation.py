"""What a shell and its subshells share: the findings, the guesses, and the world outside."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.core.unknown import Unknowns
from verlc.frontend.launch import TRAINER_OVERRIDE, Analysis, Assumption, Environment, Launch
from verlc.frontend.shell.decisions import Decisions
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.syntax import Command, ParsedScript
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import Variable


class UnknownOutput(NamedTuple):
    """The output of a command that is not evaluated."""

    name: str
    command: str
    position: Position


class HereDocument(str):
    """The text of a here-document, which remembers where it is written in case it is run."""

    value: Value


Stream: TypeAlias = list[str | UnknownOutput]


class SpacedAssignment(NamedTuple):
    """A command that looks like an assignment with a space beside its `=`."""

    cause: str
    certain: bool
    stops: bool


class Script(NamedTuple):
    """What stays the same from one evaluation to the next."""

    name: str
    start: Callable[[Any], object]
    """Runs the script in the shell that it is given."""
    environment: Environment
    directory: str
    parsed: dict[Source, ParsedScript]
    switches: frozenset[str] = frozenset()
    """The variables for which a value other than the default is tried too."""


class ScriptEvaluation:
    """One evaluation of a script, and all that it finds."""

    def __init__(
        self, script: Script, decisions: Decisions, budget: Budget, unknowns: Unknowns, off_likely_path: bool = False
    ) -> None:
        self.script = script
        self.decisions = decisions
        self.budget = budget
        self.analysis = Analysis(unknowns=unknowns)
        self.off_likely_path = off_likely_path
        self.may_be_set = not script.environment.complete
        self.unread_source = False
        """Whether code that could not be read may have set variables."""
        self.terminal: Stream = []
        self.files: dict[str, Stream] = {}
        self.mounted: dict[str, Source | Value] = {}
        """The scripts that a container gets under a path of its own, by file name."""
        self.panes: dict[str, Any] = {}
        """The shell in each of tmux's panes."""
        self.unchecked: list[tuple[Diagnostic, bool]] = []
        """What could not be read, and whether it is certain to matter. Otherwise it does only if nothing trains."""
        self.trains = False
        """Also if a trainer's arguments went to a command that could not be followed."""
        self.finishes = True
        self.branches: tuple[Command, ...] = ()
        """The branching commands whose conditions are being evaluated."""
        self.early_exit: Diagnostic | None = None
        """The script's exit, or else the last failing one of a subshell, in case the launch was to come from there."""
        self.unset_reads: dict[str, dict[Position, bool]] = {}
        """Where each variable is used without a value, and whether that is in a loop or a function."""
        self.set_late: dict[str, tuple[Variable, int]] = {}
        """The first value of each variable that was read before it had one, and the number of launches by then."""
        self.spaced_assignments: dict[tuple[str, Position], SpacedAssignment] = {}
        self.scopes: list[tuple[Launch, dict[str, Variable]]] = []
        """The launches that may depend on one of those variables, each with the variables at the time."""
        self.commands = 0
        self.external_commands = 0
        self.guesses = 0
        self.changes = 0
        self._noted: set[object] = set()

    def assume(self, message: str, position: Position | None, unset: str | None = None) -> None:
        if not self.off_likely_path and message not in self._noted:
            self._noted.add(message)
            self.analysis.assumptions.append(Assumption(message, position, unset))

    def report(self, diagnostic: Diagnostic) -> None:
        if (diagnostic.code, diagnostic.position) not in self._noted:
            self._noted.add((diagnostic.code, diagnostic.position))
            self.analysis.diagnostics.append(diagnostic)

    def source(self, file: str) -> Source:
        return self.analysis.sources.get(file) or Source(file, "")

    def sees_a_trainer(self) -> bool:
        texts = (source.text for source in self.analysis.sources.values())
        return self.trains or any(re.search(rf"{TRAINER_OVERRIDE}|verl[./]|--config-name", text) for text in texts)

    def note_unread_code(self, what: str, position: Position) -> None:
        self.may_be_set = self.unread_source = True
        self.assume(f"{what}, so variables that it may set are unknown", position)
