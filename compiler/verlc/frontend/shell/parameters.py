"""Parameter expansion: finds what `${...}` names, then applies its operator."""

import re
from typing import NamedTuple

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.shell import arithmetic, expansion, faults, quoting, strings
from verlc.frontend.shell.decisions import ARGUMENT_COUNT, NO_ARGUMENTS, Question
from verlc.frontend.shell.state import SET_BY_BASH, ExpansionError, Shell
from verlc.frontend.shell.syntax import Literal, Parameter, Word
from verlc.frontend.shell.values import BARE, BREAK, NOWHERE, QUOTED, SPLIT, Locator, Piece, Value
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


def expand(shell: Shell, part: Parameter, locator: Locator) -> list[Piece]:
    if not (part.operator or part.prefix or part.subscript):
        variable = shell.variables.table.get(part.name)
        if variable and isinstance(variable.content, Value) and "n" not in variable.flags:
            return [_piece(variable.content, part, locator, variable.assigned_at)]
    position = locator.locate(part.start, part.end)
    if part.operator == "!":
        remedy = "put it in single quotes if it is an interpolation for the trainer" if "." in part.name else None
        raise ExpansionError(
            f"`{part.name.splitlines()[0][:60]}` is not a substitution that bash knows", position, remedy
        )
    found = _target(shell, part, position)
    if part.operator and part.operator[-1] in "-=+?":
        return _conditional(shell, part, locator, found, position)
    if not found.values and not found.many:
        shell.note_unset(found.name, position)
    found = _required(shell, part, found, position)
    if part.prefix == "#":
        found = Found(found.name, [Value(_length(shell, found))])
    elif part.operator == ":" and found.many:
        found = found._replace(values=_subarray(shell, part, found))
    elif part.operator == "@a":
        found = found._replace(values=[Value("".join(flag for flag in "aAinrxlu" if flag in found.variable.flags))])
    elif part.operator not in ("", "~", "@", "*"):
        operation = strings.Operation(shell, part, position)
        found = found._replace(values=[operation.apply(value) for value in found.values])
    return _pieces(shell, found, part, locator)


def _piece(value: Value, part: Parameter, locator: Locator, assigned_at: Position | None) -> Piece:
    carried = None if value.position is NOWHERE else value
    return Piece(value.text, QUOTED if part.quoted else SPLIT, locator, part.start, part.end, carried, assigned_at)


def _pieces(shell: Shell, found: Found, part: Parameter, locator: Locator) -> list[Piece]:
    if not found.many:
        value = found.values[0] if found.values else Value("")
        argument = value.position if found.name.isdigit() and value.position is not NOWHERE else None
        return [_piece(value, part, locator, argument or found.variable.assigned_at)]
    joins = found.many == "*" and part.quoted
    separator = shell.variables.text("IFS", " ")[:1] if found.many == "*" else " "
    between = Piece(separator, QUOTED if joins else BREAK, locator, part.start, part.end)
    pieces: list[Piece] = []
    for value in found.values or [Value("")] * joins:
        pieces += (_piece(value, part, locator, None), between)
    return pieces[:-1]


def _target(shell: Shell, part: Parameter, position: Position) -> Found:
    subscript = None if part.subscript is None else expansion.text_of(shell, part.subscript)
    if part.prefix == "!" and part.operator in ("@", "*"):
        table = shell.variables.table
        names = sorted(name for name in table if name.startswith(part.name) and table[name].content is not None)
        shell.budget.spend(len(table) // 16)
        return Found(part.name, [Value(name) for name in names], part.operator)
    found = look_up(shell, part.name, subscript, position)
    if part.prefix != "!":
        return found
    if found.many and subscript:
        return Found(part.name, [Value(str(key)) for key in found.variable.ordered_keys()], found.many)
    reference = " ".join(value.text for value in _required(shell, part._replace(operator=""), found, position).values)
    if is_unknown(reference):
        expression = f'$(v={shell.quote(reference)}; printf %s "${{!v}}")'
        return Found(part.name, [Value(shell.unknown(part.name, expression))])
    if not (named := re.fullmatch(r"(?a)(\w+|[@*#?])(?:\[(.+)\])?", reference)):
        raise ExpansionError(f"`{part.name}` does not hold the name of a variable", position)
    return look_up(shell, named[1], named[2], position)


def look_up(shell: Shell, name: str, subscript: str | None, position: Position) -> Found:
    if not (name[0].isalpha() or name[0] == "_"):
        return _special(shell, name, position)
    variable = shell.variables.get(name) or _dynamic(shell, name, position)
    many = subscript if subscript in ("@", "*") else ""
    if variable is None:
        return _untouched(shell, shell.variables.resolve(name), subscript, position)
    if many:
        elements = variable.elements()
        return Found(name, [elements[key] for key in variable.ordered_keys()], many, variable)
    key = None if subscript is None else arithmetic.key_of(shell, name, subscript, position)
    if isinstance(key, str) and is_unknown(key) and key not in variable.elements():
        return Found(name, [Value(arithmetic.element_at_unknown(shell, name, key))])
    if isinstance(key, int):
        values = list(variable.elements().values())
        shell.budget.spend(len(values) // 64)
        if any(value.spread for value in values[: key + 1]):
            return Found(name, [Value(_of_spread(shell, name, values, f"v[{key}]"))])
    value = variable.scalar() if key is None else variable.elements().get(key)
    return Found(name, [value] if value else [], "", variable, key)


def _dynamic(shell: Shell, name: str, position: Position) -> Variable | None:
    if name == "LINENO":
        return Variable(Value(str(position.line)))
    return indexed(*map(str, shell.pipe_statuses or [shell.tested_status()])) if name == "PIPESTATUS" else None


def _untouched(shell: Shell, name: str, subscript: str | None, position: Position) -> Found:
    """A variable that the script has not set. A caller cannot pass an array, but a sourced file can define one."""
    many = subscript if subscript in ("@", "*") else ""
    if subscript is None or not shell.is_callers(name):
        key = None if many or subscript is None else arithmetic.key_of(shell, name, subscript, position)
        return Found(name, [], many, UNSET, key, shell.is_callers(name))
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
        return _length(shell, Found("arguments", shell.arguments, "@"))
    decisions = shell.evaluation.decisions
    if known := decisions.values.get(ARGUMENT_COUNT, "") if shell.shifted else "":
        return str(max(0, int(known) - shell.shifted)) if known.isdecimal() else "0"
    outcomes = "the script is given arguments", "the script is given no arguments"
    assumed = "the script is taken to be given arguments", "the script is taken to be given no arguments"
    if not decisions.has_arguments() and shell.guess(NO_ARGUMENTS, True, position, outcomes, assumed):
        return "0"
    return shell.unknown("argument_count", f"$(($# - {shell.shifted}))" if shell.shifted else ARGUMENT_COUNT)


def _required(shell: Shell, part: Parameter, found: Found, position: Position) -> Found:
    """Without a default, a variable of the caller's is unknown, and an unset one trips `set -u`."""
    if found.callers or (part.operator == "~" and not found.values):
        name = f"argument_{found.name}" if found.name.isdigit() else found.name
        return Found(found.name, [Value(shell.unknown(name, f"${{{found.name}}}"))])
    if not found.values and not found.many and "nounset" in shell.options:
        raise faults.unset_variable(shell, found.name, position)
    return found


def _conditional(shell: Shell, part: Parameter, locator: Locator, found: Found, position: Position) -> list[Piece]:
    """The operators `-`, `=`, `+` and `?`, with or without a colon."""
    kind = part.operator[-1]
    operand = part.operand or Word([], None, position, locator)
    if _is_absent(shell, part, found, position) == (kind == "+"):
        found = found._replace(values=[]) if kind == "+" else _required(shell, part, found, position)
        return _pieces(shell, found, part, locator)
    if kind == "?":
        raise faults.unset_variable(shell, found.name, position, expansion.text_of(shell, operand))
    with shell.budget:
        if kind == "=":
            shell.store(found.name, value := expansion.value_of(shell, operand), position, found.key)
            return [_piece(value, part, locator, position)]
        pieces = expansion.pieces_of(shell, operand)
    if part.quoted and not pieces:
        return [Piece("", QUOTED, locator, part.start, part.end)]
    return [Piece(piece.text, SPLIT, *piece[2:]) if piece.mode == BARE else piece for piece in pieces]


def _is_absent(shell: Shell, part: Parameter, found: Found, position: Position) -> bool:
    kind = part.operator[-1]
    text = " ".join(value.text for value in found.values)
    if kind == "?" and (found.callers or is_unknown(text)):
        if found.callers:
            shell.evaluation.decisions.answer(Question("empty", f"${{{found.name}}}"), False)
        return False
    # `${X:-}` only looks whether X is set, so a guard that fails on it may be answered the other way.
    has_default = part.operand and any(type(item) is not Literal or item.text for item in part.operand.parts)
    reversible = kind == "+" or not has_default
    if found.callers:
        return shell.takes_unset(found.name, position, reversible=reversible)
    if part.operator[0] == ":" and found.values:
        return shell.is_empty(text, position, reversible=reversible)
    return not found.values


def _length(shell: Shell, found: Found) -> str:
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


def _subarray(shell: Shell, part: Parameter, found: Found) -> list[Value]:
    start, count = strings.bounds(shell, part)
    if isinstance(start, str) or isinstance(count, str):
        wanted = f"v[*]: {start}" + ("" if count is None else f":{count}")
        return [Value(_of_spread(shell, found.name, found.values, wanted))]
    values = [Value(shell.name), *found.values] if found.name in ("@", "*") else found.values
    indices = [key for key in found.variable.ordered_keys() if isinstance(key, int)] or list(range(len(values)))
    shell.budget.spend(len(values) // 16)
    if start < 0 and (start := start + max(indices, default=-1) + 1) < 0:
        return []
    return [value for index, value in zip(indices, values, strict=False) if index >= start][:count]
