"""Evaluates Python that builds a launch command, without running any of it."""

import ast
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from verlc.core.source import Position, Source
from verlc.frontend.embedded.located import Located, of_source, of_value
from verlc.frontend.embedded.python import options, processes
from verlc.frontend.embedded.python.calls import Interpreter
from verlc.frontend.embedded.python.objects import Break, Class, Continue, Function, Raised, Return, Unknown
from verlc.frontend.embedded.python.scope import Program
from verlc.frontend.embedded.python.source import PythonFile, parsed
from verlc.frontend.shell import unchecked
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value


def run_python(
    shell: Shell, code: Source | Value, arguments: Sequence[Value], entries: Collection[str] | None = None
) -> int:
    """As `python FILE ARGUMENTS...`, and then each function that is there for a tool or another module to call.

    `entries` names further functions to call, whoever else calls them.
    """
    if isinstance(code, Source):
        shell.evaluation.analysis.sources[code.name] = code
    text = of_source(code) if isinstance(code, Source) else of_value(code)
    if (file := _parsed_or_reported(shell, text)) is None or not file.tree.body:
        return int(file is None)
    module = Interpreter.of_module(Program(shell, file.name, arguments), file, "__main__")
    launches = shell.evaluation.analysis.launches
    before = len(launches)
    with shell.budget:
        status = _entry(module, partial(module.run, file.tree.body))
        if len(launches) > before and (arguments or entries is None):
            return status
        for node, owner in file.functions:
            is_uncalled = (
                node.name in file.launching and node.name not in file.called and not node.name.startswith("__")
            )
            if (is_uncalled or node.name in (entries or ())) and node not in module.program.called:
                status *= _entry(module, partial(_call_from_outside, module, node, owner))
    return status


def unreached(source: Source, *, launches: bool) -> tuple[list[Position], set[str]]:
    """After its evaluation: where the file names a trainer in code that no path has run, and the functions there.

    If no path `launches`, every such place counts, and every function that has a part in a launch.
    """
    try:
        file = parsed(of_source(source))
    except (SyntaxError, ValueError, RecursionError):
        return [], set()
    missed = [node for node in file.trainer_names if node not in file.literals]
    if not launches:
        spans = {node: file.span(node) for node in file.trainer_names}
        started = (node for node, span in spans.items() if "-m" in file.text[max(span.start - 40, 0) : span.stop])
        return [file.position(node) for node in missed or started], file.launching
    lines = [node.lineno for node in missed]
    holders = {
        node.name for node, _ in file.functions if any(node.lineno <= at <= (node.end_lineno or 0) for at in lines)
    }
    return [file.position(node) for node in missed], holders


def _parsed_or_reported(shell: Shell, text: Located) -> PythonFile | None:
    try:
        return parsed(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        lines = text.split("\n")[: (getattr(error, "lineno", None) or 1) - 1]
        start = sum(len(line) + 1 for line in lines)
        cause = "Python cannot parse this line, so any launch in the file went unchecked"
        unchecked.add(shell, text.locate(start, start + 1), cause, "correct it, or run verlc with a newer Python")
        return None


def _entry(module: Interpreter, start: Callable[[], Any]) -> int:
    """One way into the program, and its exit status."""
    evaluation, status = module.shell.evaluation, 0
    before, module.program.handed_on = len(evaluation.analysis.launches), []
    try:
        with suppress(Return, Break, Continue):
            processes.hand_on(module, start())
    except Raised as raised:
        evaluation.decisions.note_exit()
        status = raised.status
    if len(evaluation.analysis.launches) == before:
        processes.start_handed_on(module)
    return status


def _call_from_outside(module: Interpreter, node: ast.FunctionDef | ast.AsyncFunctionDef, owner: str | None) -> Any:
    """With each parameter at its default."""
    module.node = node
    function = Function(node, module)
    if owner:
        if not isinstance(kind := module.names.get(owner), Class):
            return None
        function = module.attribute(module.call(kind), node.name)
    parameters = node.args
    written = [
        *zip(parameters.args[::-1], parameters.defaults[::-1], strict=False),
        *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: module.evaluate(default) for parameter, default in written if default}
    given = {name: options.as_option(module, name, default) for name, default in defaults.items()}
    if node.name == "main" or node.decorator_list:
        return module.call(function, (), given)
    # Code elsewhere calls it, and may well pass what makes the job complete.
    given |= {
        name: Unknown(name, is_named=True) for name, default in defaults.items() if default in (None, "", (), [], {})
    }
    if parameters.kwarg:
        given["**"] = Unknown("keywords")
    if not parameters.vararg:
        return module.call(function, (), given)
    names = [parameter.arg for parameter in parameters.args[len(getattr(function, "bound", ())) :]]
    first = [given.pop(name, Unknown(name)) for name in names]
    return module.call(function, [*first, Unknown(parameters.vararg.arg, is_many=True)], given)
