"""Control flow: lists, pipelines, branches and loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from verlc.core.source import Position
from verlc.frontend.shell import commands, conditions, expansion, faults, patterns, scripts, syntax
from verlc.frontend.shell.evaluation import Stream
from verlc.frontend.shell.state import Jump, Shell, Stop
from verlc.frontend.shell.syntax import Block, Command, ExpansionError, ShellWord, Simple

MAX_WAITING_ROUNDS = 100


def run(shell: Shell, command: Command) -> int:
    shell.budget.spend()
    shell.evaluation.commands += 1
    status = shell.status = _RUNNERS[type(command)](shell, command)
    return status


def _checked(shell: Shell, status: int, position: Position) -> int:
    """Apply `set -e`."""
    if status and not shell.testing and "errexit" in shell.options:
        raise faults.early_exit(shell, status, position, errexit=True)
    return status


def _tested(shell: Shell, command: Command, branch: Command | None = None) -> int:
    """Run a command whose status decides `branch`, where `set -e` does not apply."""
    with _deciding(shell, branch):
        testing, shell.testing = shell.testing, True
        try:
            run(shell, command)
        finally:
            shell.testing = testing
        return shell.tested_status()


@contextmanager
def _deciding(shell: Shell, branch: Command | None) -> Iterator[None]:
    outer = shell.evaluation.branches
    shell.evaluation.branches = outer if branch is None else (*outer, branch)
    try:
        yield
    finally:
        shell.evaluation.branches = outer


def _simple(shell: Shell, command: Simple) -> int:
    status = commands.run_simple(shell, command)
    return _checked(shell, status, command.position) if status else 0


def _block(shell: Shell, block: Block) -> int:
    with shell.budget:
        return scripts.run_list(shell, block.commands)


def _and_or(shell: Shell, chain: syntax.AndOr) -> int:
    status = _tested(shell, chain.first, chain)
    for index, (operator, command) in enumerate(chain.rest, 1):
        if (status == 0) == (operator == "&&"):
            status = run(shell, command) if index == len(chain.rest) else _tested(shell, command, chain)
    return status


def _pipeline(shell: Shell, pipeline: syntax.Pipeline) -> int:
    if pipeline.negated:
        return int(not _tested(shell, pipeline._replace(negated=False)))
    if len(pipeline.commands) == 1:
        return run(shell, pipeline.commands[0])
    statuses = []
    piped: Stream | None = None
    for index, command in enumerate(pipeline.commands, 1):
        child = shell.fork()
        if piped is not None:
            child.streams[0] = piped
        if index < len(pipeline.commands):
            piped = child.streams[1] = []
            child.captured = piped if shell.captured is shell.streams.get(1) else None
        statuses.append(_isolated(child, command))
        shell.unknown_command = child.unknown_command
    shell.pipe_statuses = statuses
    failures = [status for status in statuses if status] if "pipefail" in shell.options else []
    return _checked(shell, (failures or statuses)[-1], pipeline.position)


def _isolated(child: Shell, command: Command) -> int:
    """Run a command in a forked shell, which it may end."""
    try:
        return run(child, command)
    except Stop as stop:
        child.unknown_command = None
        return child.ended_by(stop)
    except Jump as jump:
        return jump.number if jump.kind == "return" else 0
    except ExpansionError as error:
        child.evaluation.report(error.diagnostic(faults.EXPANSION_ERROR))
        return 1


def _subshell(shell: Shell, subshell: syntax.Subshell) -> int:
    if subshell.kind == "substitution":
        return _isolated(shell, subshell.body)
    child = shell.fork()
    status = _isolated(child, subshell.body)
    if subshell.kind == "background":
        return 0
    shell.unknown_command = child.unknown_command
    return _checked(shell, status, subshell.position)


def _redirected(shell: Shell, command: syntax.Redirected) -> int:
    streams, shell.streams = shell.streams, commands.redirected_streams(shell, command.redirects)
    try:
        return run(shell, command.command)
    finally:
        shell.streams = streams


def _if(shell: Shell, command: syntax.If) -> int:
    for condition, body in command.branches:
        if _tested(shell, condition, command) == 0:
            return run(shell, body)
    return run(shell, command.otherwise) if command.otherwise else 0


def _case(shell: Shell, command: syntax.Case) -> int:
    subject = expansion.text_of(shell, command.subject)
    # If anything else is refused, an unknown subject most likely fits the first arm.
    likely = any(
        any(word.plain == "*" for word in words) and any(map(_is_exit, body.commands))
        for words, body, _ in command.arms
    )
    status, falls_through = 0, False
    for words, body, terminator in command.arms:
        shell.budget.spend(len(words))
        globs = ((expansion.pattern_of(shell, word), word.position) for word in words)
        with _deciding(shell, command):
            fits = falls_through or any(conditions.glob_matches(shell, subject, *glob, likely=likely) for glob in globs)
        if fits:
            status, falls_through = run(shell, body), terminator == ";&"
            if terminator == ";;":
                break
    return status


def _is_exit(command: Command) -> bool:
    first = command.words[0] if isinstance(command, Simple) and command.words else None
    return isinstance(first, ShellWord) and first.plain == "exit"


def _while(shell: Shell, loop: syntax.While) -> int:
    def rounds() -> Iterator[bool]:
        evaluation, guessed = shell.evaluation, False
        at_start = evaluation.guesses, evaluation.external_commands
        state = None
        while True:
            guesses, changes = evaluation.guesses, evaluation.changes
            if (_tested(shell, loop.condition, loop) == 0) == loop.until:
                return
            if guessed and evaluation.guesses > guesses:
                evaluation.assume(f"the loop on line {loop.position.line} is taken to run once", loop.position)
                return
            guessed = evaluation.guesses > guesses
            yield False
            if loop.step:
                _tested(shell, loop.step)
            if (evaluation.guesses, evaluation.external_commands) != at_start:
                before, state = state, _state_of(shell)
                if evaluation.changes == changes or state == before:
                    yield True

    return _loop(shell, rounds(), loop.body, loop.position, bounded=bool(loop.step))


def _state_of(shell: Shell) -> object:
    """What a round of a loop can leave for the next. Changes inside a subshell or a function are gone by then."""
    shell.budget.spend(len(shell.variables.table) // 16)
    values = [[value.text for value in variable.elements().values()] for variable in shell.variables.table.values()]
    inputs = [list(stream) for number, stream in shell.streams.items() if number not in (1, 2)]
    return values, inputs, len(shell.arguments), shell.shifted, shell.option_offset, shell.directory


def _for(shell: Shell, loop: syntax.For) -> int:
    values = [value for word in loop.words for value in expansion.fields_of(shell, word, globs=True)]
    shell.budget.check_items(len(values))
    shell.budget.spend(len(values) // 2)

    def rounds() -> Iterator[bool]:
        for value in values:
            if value.spread:
                shell.evaluation.assume(f"`{loop.name}` is taken to run over one unknown value", loop.position)
            shell.store(loop.name, value, value.position)
            yield False

    return _loop(shell, rounds(), loop.body, loop.position, bounded=True)


def _loop(shell: Shell, rounds: Iterator[bool], body: Command, position: Position, *, bounded: bool) -> int:
    """Run the body once a round. A round is True if the last one only waited for the outside world.

    A loop that waits or retries ends quietly, with the launches of its first round. A `bounded` one that launches is a
    sweep, and runs in full.
    """
    evaluation, launches = shell.evaluation, shell.evaluation.analysis.launches
    status = waited = 0
    first_round = None
    shell.loops += 1
    try:
        for stuck in rounds:
            if stuck or waited > MAX_WAITING_ROUNDS:
                evaluation.assume(f"the loop on line {position.line} is taken to end", position)
                del launches[len(launches) if bounded else first_round :]
                return 0
            contacts, launched = evaluation.guesses + evaluation.external_commands, len(launches)
            try:
                status = run(shell, body)
            except Jump as jump:
                if jump.kind == "return":
                    raise
                if jump.number > 1:
                    raise Jump(jump.kind, jump.number - 1) from None
                status = 0
                if jump.kind == "break":
                    break
            first_round = len(launches) if first_round is None else first_round
            sweeping = bounded and len(launches) > launched
            waited = 0 if sweeping else waited + (evaluation.guesses + evaluation.external_commands > contacts)
    finally:
        shell.loops -= 1
    return status


def _function(shell: Shell, function: syntax.Function) -> int:
    shell.functions[function.name] = function
    return 0


def _test(shell: Shell, test: syntax.Test) -> int:
    """In `((...))` and `[[...]]`, bad arithmetic only makes the command fail."""
    try:
        status = int(not conditions.holds(shell, test))
    except patterns.PatternError:
        status = 2
    except ExpansionError as error:
        shell.evaluation.report(error.diagnostic(faults.EXPANSION_ERROR, "warning"))
        status = 1
    shell.unknown_command = None
    return _checked(shell, status, test.position)


_RUNNERS: dict[type, Callable[[Shell, Any], int]] = {
    Simple: _simple,
    Block: _block,
    syntax.AndOr: _and_or,
    syntax.Pipeline: _pipeline,
    syntax.Subshell: _subshell,
    syntax.Redirected: _redirected,
    syntax.If: _if,
    syntax.Case: _case,
    syntax.While: _while,
    syntax.For: _for,
    syntax.Function: _function,
    syntax.Test: _test,
}
