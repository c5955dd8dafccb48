"""What a `${...}` names: a variable, an element, an argument or a special parameter."""

import re
from typing import NamedTuple

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.shell import arithmetic, faults, quoting, strings
from verlc.frontend.shell.decisions import ARGUMENT_COUNT, NO_ARGUMENTS, Question
from verlc.frontend.shell.state import SET_BY_BASH, Shell
from verlc.frontend.shell.syntax import ExpansionError, Parameter, ShellWord
from verlc.frontend.shell.values import Piece, Value
from verlc.frontend.shell.variables import UNSET, Key, Variable, indexed

OPTION_LETTERS = {"a": "allexport", "e": "errexit", "f": "noglob", "u": "nounset", "x": "xtrace"}


class Found(NamedTuple):
    """A parameter's values: none if it is unset, and at most one unless `many` is `@` or `*`."""

    name: str
    values: list[Value]
    many: str = ""
    variable: Variable = UNSET
    key: Key | None = None
    callers: bool = False
    """Only the caller knows it, so `values` is empty although it may be set."""


def indirect(shell: Shell, part: Parameter, subscript: str | None, position: Position) -> Found:
    """`${!...}`: the names with a prefix, an array's keys, or the variable that another names."""
    if part.operator in ("@", "*"):
        table = shell.variables.table
        names = sorted(name for name in table if name.startswith(part.name) and table[name].content is not None)
        shell.budget.spend(len(table) // 16)
        return Found(part.name, [Value(name) for name in names], part.operator)
    found = look_up(shell, part.name, subscript, position)
    if found.many and subscript:
        return Found(part.name, [Value(str(key)) for key in found.variable.ordered_keys()], found.many)
    reference = " ".join(value.text for value in required(shell, part._replace(operator=""), found, position).values)
    if is_unknown(reference):
        expression = f'$(v={shell.quote(reference)}; printf %s "${{!v}}")'
        return Found(part.name, [Value(shell.unknown(part.name, expression))])
    if not (named := re.fullmatch(r"(?a)(\w+|[@*#?])(?:\[(.+)\])?", reference)):
        raise ExpansionError(f"`{part.name}` does not hold the name of a variable", position)
    return look_up(shell, named[1], named[2], position)


def look_up(shell: Shell, name: str, subscript: str | None, position: Position) -> Found:
    if not (name[0].isalpha() or name[0] == "_"):
        return _special(shell, name, position)
    variable = shell.variables.get(name)
    many = subscript if subscript in ("@", "*") else ""
    if variable is None and name == "LINENO":
        variable = Variable(Value(str(position.line)))
    elif variable is None and name == "PIPESTATUS":
        variable = indexed(*map(str, shell.pipe_statuses or [shell.tested_status()]))
    elif variable is None:
        name, variable = shell.variables.resolve(name), UNSET
        if shell.is_callers(name):
            return _of_caller(shell, name, subscript, position)
    if many:
        elements = variable.elements()
        return Found(name, [elements[key] for key in variable.ordered_keys()], many, variable)
    key = None if subscript is None else arithmetic.key_of(shell, name, subscript, position)
    if isinstance(key, str) and is_unknown(key) and key not in variable.elements() and variable is not UNSET:
        return Found(name, [Value(arithmetic.element_at_unknown(shell, name, key))])
    if isinstance(key, int):
        values = list(variable.elements().values())
        shell.budget.spend(len(values) // 64)
        if any(value.spread for value in values[: key + 1]):
            return Found(name, [Value(_of_spread(shell, name, values, f"v[{key}]"))])
    value = variable.at(key)
    return Found(name, [value] if value else [], "", variable, key)


def _of_caller(shell: Shell, name: str, subscript: str | None, position: Position) -> Found:
    """A variable that the script has not set. A caller cannot pass an array, but a sourced file can define one."""
    if subscript is None:
        return Found(name, [], callers=True)
    many = subscript if subscript in ("@", "*") else ""
    if shell.evaluation.unread_source or name in SET_BY_BASH:
        expression = f"${{{name}[{quoting.in_quotes(subscript, shell.unknowns)}]}}"
        spread = f'v+=("{expression}")' if many else None
        return Found(name, [Value(shell.unknown(name, expression), position, spread=spread)], many)
    shell.evaluation.assume(f"the array `{name}` is taken to be empty", position)
    return Found(name, [], many)


def _special(shell: Shell, name: str, position: Position) -> Found:
    if name in ("@", "*"):
        return Found(name, shell.arguments, name)
    if name[0].isdigit():
        number = int(name[:9]) if name.isdecimal() else 1 << 30
        if number and shell.shifted is not None:
            return Found(str(number + shell.shifted), [], callers=True)
        return Found(name, shell.arguments[number - 1 : number] if number else [Value(shell.name)])
    if name == "#":
        text = _argument_count(shell, position)
    elif name == "?":
        text = str(shell.tested_status())
    elif name == "-":
        text = "".join(letter for letter, option in OPTION_LETTERS.items() if option in shell.options) + "hB"
    else:
        text = shell.unknown("pid", f"${name}")
    return Found(name, [Value(text)])


def _argument_count(shell: Shell, position: Position) -> str:
    if shell.shifted is None:
        return length(shell, Found("arguments", shell.arguments, "@"))
    decisions = shell.evaluation.decisions
    if known := decisions.values.get(ARGUMENT_COUNT, "") if shell.shifted else "":
        return str(max(0, int(known) - shell.shifted)) if known.isdecimal() else "0"
    outcomes = "the script is given arguments", "the script is given no arguments"
    assumed = "the script is taken to be given arguments", "the script is taken to be given no arguments"
    if not decisions.has_arguments() and shell.decide(NO_ARGUMENTS, True, position, outcomes, assumed):
        return "0"
    return shell.unknown("argument_count", f"$(($# - {shell.shifted}))" if shell.shifted else ARGUMENT_COUNT)


def required(shell: Shell, part: Parameter, found: Found, position: Position) -> Found:
    """Without a default, a variable of the caller's is unknown, and an unset one trips `set -u`."""
    if found.callers or (part.operator == "~" and not found.values):
        name = f"argument_{found.name}" if found.name.isdigit() else found.name
        return Found(found.name, [Value(shell.unknown(name, f"${{{found.name}}}"))])
    if not found.values and not found.many and "nounset" in shell.options:
        raise faults.unset_variable(shell, found.name, position)
    return found


def is_absent(shell: Shell, operator: str, operand: ShellWord, found: Found, position: Position) -> bool:
    kind = operator[-1]
    text = " ".join([value.text for value in found.values]) if found.values else ""
    if kind == "?" and (found.callers or is_unknown(text)):
        if found.callers:
            shell.evaluation.decisions.answer(Question("empty", f"${{{found.name}}}"), False)
        return False
    # `${X:-}` only looks whether X is set, so a guard that fails on it may be answered the other way.
    reversible = kind == "+" or not (operand.plain or any(type(it) is not Piece or it.text for it in operand.parts))
    reversible |= found.name in shell.evaluation.script.switches
    if found.callers:
        return shell.takes_unset(found.name, position, reversible=reversible)
    if operator[0] == ":" and found.values:
        return shell.is_empty(text, position, reversible=reversible)
    return not found.values


def length(shell: Shell, found: Found) -> str:
    if not found.many:
        text = found.values[0].text if found.values else ""
        return strings.deferred(shell, text, "#", "") if is_unknown(text) else str(len(text))
    shell.budget.spend(len(found.values) // 16)
    if any(value.spread for value in found.values):
        return _of_spread(shell, found.name, found.values, "#v[@]")
    return str(len(found.values))


def _of_spread(shell: Shell, name: str, values: list[Value], wanted: str) -> str:
    """An unknown for the length or an element of an array in which an unknown stands for many words."""
    shell.budget.spend(len(values))
    filling = "; ".join(value.spread or f"v+=({shell.quote(value.text)})" for value in values)
    return shell.unknown(name, f'$(v=(); {filling}; printf %s "${{{wanted}}}")')


def subarray(shell: Shell, found: Found, bounds: strings.Bounds) -> list[Value]:
    start, count = bounds
    if isinstance(start, str) or isinstance(count, str):
        wanted = f"v[*]: {start}" + ("" if count is None else f":{count}")
        return [Value(_of_spread(shell, found.name, found.values, wanted))]
    values = [Value(shell.name), *found.values] if found.name in ("@", "*") else found.values
    indices = [key for key in found.variable.ordered_keys() if isinstance(key, int)] or list(range(len(values)))
    shell.budget.spend(len(values) // 16)
    if start < 0 and (start := start + max(indices, default=-1) + 1) < 0:
        return []
    return [value for index, value in zip(indices, values, strict=False) if index >= start][:count]
