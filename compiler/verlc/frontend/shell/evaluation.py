"""What a shell and its subshells share: the findings, the guesses, and the world outside."""

from typing import NamedTuple, TypeAlias

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.frontend.launch import Assumption, Environment, Launch, Reading
from verlc.frontend.shell.decisions import Decisions
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.syntax import Command, Program
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import Variable


class Opaque(NamedTuple):
    """The output of a command that is not evaluated."""

    name: str
    command: str
    position: Position


class Document(str):
    """The text of a here-document, which remembers where it is written in case it is run."""

    value: Value


Stream: TypeAlias = list[str | Opaque]


class Gap(NamedTuple):
    """Something that could not be read. Unless it is `certain` to matter, it does so only if nothing else trains."""

    diagnostic: Diagnostic
    certain: bool


class Read(NamedTuple):
    """A use of a variable that has no value. One in a loop or a function `repeats`, and may find one next time."""

    position: Position
    repeats: bool


class Misspaced(NamedTuple):
    """A command that looks like an assignment with a space beside its `=`."""

    position: Position
    cause: str
    certain: bool
    stops: bool


class Evaluation:
    """One pass over a script, and all that it finds."""

    def __init__(
        self,
        reading: Reading,
        environment: Environment,
        directory: str,
        decisions: Decisions,
        budget: Budget,
        parsed: dict[Source, Program],
        aside: bool,
    ) -> None:
        self.reading = reading
        self.aside = aside
        """Whether this pass is off the likely path."""
        self.directory = directory
        self.decisions = decisions
        self.budget = budget
        self.parsed = parsed
        """Kept from one pass to the next."""
        self.may_be_set = not environment.complete
        self.unread_source = False
        """Whether code that could not be read may have set variables."""
        self.terminal: Stream = []
        self.files: dict[str, Stream] = {}
        self.gaps: list[Gap] = []
        self.trains_unseen = False
        """Whether a trainer's arguments went to a command that could not be followed."""
        self.branches: tuple[Command, ...] = ()
        """The branching commands whose conditions are being evaluated."""
        self.inner_exit: Diagnostic | None = None
        """The last failing exit of a subshell, in case the launch was to come from there."""
        self.unset_reads: dict[str, dict[Position, Read]] = {}
        self.set_late: dict[str, tuple[Variable, int]] = {}
        """The first value of each variable that was read before it had one, and the number of launches by then."""
        self.misspaced: dict[tuple[str, Position], Misspaced] = {}
        self.scopes: list[tuple[Launch, dict[str, Variable]]] = []
        """The launches that may depend on one of those variables, each with the variables at the time."""
        self.commands = 0
        self.outside_contacts = 0
        self.guesses = 0
        self.changes = 0
        self._noted: set[object] = set()

    def assume(self, message: str, position: Position | None, unset: str | None = None) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self.reading.assumptions.append(Assumption(message, position, unset))

    def report(self, diagnostic: Diagnostic) -> None:
        if (diagnostic.code, diagnostic.position) not in self._noted:
            self._noted.add((diagnostic.code, diagnostic.position))
            self.reading.diagnostics.append(diagnostic)

    def lose_track(self, what: str, position: Position) -> None:
        self.may_be_set = self.unread_source = True
        self.assume(f"{what}, so variables that it may set are unknown", position)
