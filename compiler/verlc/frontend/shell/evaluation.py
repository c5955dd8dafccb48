"""What a shell and its subshells share: the findings, the guesses, and the world outside."""

from typing import NamedTuple, TypeAlias

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.frontend.launch import Analysis, Assumption, Environment, Launch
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


class UncheckedPart(NamedTuple):
    """Something that could not be read. Unless it is `certain` to matter, it does so only if nothing else trains."""

    diagnostic: Diagnostic
    certain: bool


class UnsetRead(NamedTuple):
    """A use of a variable that has no value. One in a loop or a function `repeats`, and may find one next time."""

    position: Position
    repeats: bool


class SpacedAssignment(NamedTuple):
    """A command that looks like an assignment with a space beside its `=`."""

    position: Position
    cause: str
    certain: bool
    stops: bool


class ScriptEvaluation:
    """One evaluation of a script, and all that it finds."""

    def __init__(
        self,
        analysis: Analysis,
        environment: Environment,
        directory: str,
        decisions: Decisions,
        budget: Budget,
        parsed: dict[Source, ParsedScript],
        off_likely_path: bool,
    ) -> None:
        self.analysis = analysis
        self.off_likely_path = off_likely_path
        self.directory = directory
        self.decisions = decisions
        self.budget = budget
        self.parsed = parsed
        """Kept from one evaluation to the next."""
        self.may_be_set = not environment.complete
        self.unread_source = False
        """Whether code that could not be read may have set variables."""
        self.terminal: Stream = []
        self.files: dict[str, Stream] = {}
        self.unchecked_parts: list[UncheckedPart] = []
        self.has_unread_launch = False
        """Whether a trainer's arguments went to a command that could not be followed."""
        self.branches: tuple[Command, ...] = ()
        """The branching commands whose conditions are being evaluated."""
        self.inner_exit: Diagnostic | None = None
        """The last failing exit of a subshell, in case the launch was to come from there."""
        self.unset_reads: dict[str, dict[Position, UnsetRead]] = {}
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
        if message not in self._noted:
            self._noted.add(message)
            self.analysis.assumptions.append(Assumption(message, position, unset))

    def report(self, diagnostic: Diagnostic) -> None:
        if (diagnostic.code, diagnostic.position) not in self._noted:
            self._noted.add((diagnostic.code, diagnostic.position))
            self.analysis.diagnostics.append(diagnostic)

    def source(self, file: str) -> Source:
        return self.analysis.sources.get(file) or Source(file, "")

    def note_unread_code(self, what: str, position: Position) -> None:
        self.may_be_set = self.unread_source = True
        self.assume(f"{what}, so variables that it may set are unknown", position)
