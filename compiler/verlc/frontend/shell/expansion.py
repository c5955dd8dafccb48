"""Turns words into strings: parameter expansion, command substitution and arithmetic."""

from verlc.core.source import Position
from verlc.frontend.shell import arithmetic, faults, parameters, patterns, strings
from verlc.frontend.shell.evaluation import Stream, UnknownOutput
from verlc.frontend.shell.parameters import Found
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import (
    Arithmetic,
    ExpansionError,
    Literal,
    Parameter,
    ShellWord,
    Simple,
    Subshell,
    Substitution,
)
from verlc.frontend.shell.values import BARE, BREAK, NOWHERE, QUOTED, SPLIT, Locator, Piece, Value


def pieces_of(shell: Shell, word: ShellWord) -> list[Piece]:
    pieces = []
    length = 0
    for part in word.parts:
        if isinstance(part, Literal):
            pieces.append(Piece(part.text, QUOTED if part.quoted else BARE, word.locator, part.start, part.end))
            length += len(part.text)
            continue
        if isinstance(part, Parameter):
            expanded = _parameter(shell, part, word.locator)
        else:
            text = _calculated(shell, part, word) if isinstance(part, Arithmetic) else _output(shell, part, word)
            expanded = [Piece(text, QUOTED if part.quoted else SPLIT, word.locator, part.start, part.end)]
        pieces += expanded
        for piece in expanded:
            length += len(piece.text)
        shell.budget.spend(1 + len(expanded) // 2)
        if length > 255:
            shell.budget.check_text(length)
    shell.budget.spend(1 + len(word.parts) // 2 + length // 256)
    return pieces


def text_of(shell: Shell, word: ShellWord) -> str:
    return word.plain if word.plain is not None else "".join([piece.text for piece in pieces_of(shell, word)])


def value_of(shell: Shell, word: ShellWord) -> Value:
    """The word as one string, as in an assignment."""
    if word.plain is not None:
        return Value(word.plain, word.position)
    return joined(shell, pieces_of(shell, word), word)


def pattern_of(shell: Shell, word: ShellWord) -> str:
    """The word as a glob or regular expression, in which quoted characters match themselves."""
    pieces = pieces_of(shell, word)
    return "".join(patterns.escape(piece.text) if piece.mode == QUOTED else piece.text for piece in pieces)


def number_of(shell: Shell, word: ShellWord) -> arithmetic.Number:
    return arithmetic.calculate(shell, text_of(shell, word), word.position)


def joined(shell: Shell, pieces: list[Piece], word: ShellWord) -> Value:
    if len(pieces) == 1 and pieces[0].value is not None:
        value = pieces[0].value
    else:
        value = Value.of("".join([piece.text for piece in pieces]), pieces, word.position)
    if len(value.pieces) > 32:
        shell.budget.spend(len(value.pieces) // 32)
    return value


def _calculated(shell: Shell, part: Arithmetic, word: ShellWord) -> str:
    position = word.locator.locate(part.start, part.end)
    return arithmetic.as_text(shell, arithmetic.calculate(shell, text_of(shell, part.expression), position))


def _output(shell: Shell, part: Substitution, word: ShellWord) -> str:
    if part.kind == ">":
        return "/dev/stdout"
    position = word.locator.locate(part.start, part.end)
    child = shell.fork()
    output: Stream = []
    child.streams[1] = child.captured = output
    if "inherit_errexit" not in child.options:
        child.options -= {"errexit"}
    match part.body.commands:
        case [Simple(assignments=[], words=[], redirects=[redirect])] if redirect.operator == "<":
            path = shell.path(text_of(shell, redirect.target))
            output += shell.evaluation.files.get(path, [UnknownOutput("cat", f"cat {shell.quote(path)}", position)])
            status = 0
        case _:
            # A failure in here reaches `set -e` only through the command that holds the substitution.
            inner_exit = shell.evaluation.inner_exit
            status = shell.run(child, Subshell(part.body, "substitution", position))
            shell.evaluation.inner_exit = inner_exit
    if part.kind == "<":
        path = f"/dev/fd/{63 + len(shell.evaluation.files)}"
        shell.evaluation.files[path] = output
        return path
    shell.status, shell.unknown_command, shell.substituted = status, child.unknown_command, True
    return shell.text_of(output).replace("\0", "").rstrip("\n")


def _parameter(shell: Shell, part: Parameter, locator: Locator) -> list[Piece]:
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
    subscript = None if part.subscript is None else text_of(shell, part.subscript)
    found = parameters.target(shell, part, subscript, position)
    if part.operator and part.operator[-1] in "-=+?":
        return _conditional(shell, part, locator, found, position)
    if not found.values and not found.many:
        shell.note_unset(found.name, position)
    found = parameters.required(shell, part, found, position)
    if part.prefix == "#":
        found = Found(found.name, [Value(parameters.length(shell, found))])
    elif part.operator == ":" and found.many:
        found = found._replace(values=parameters.subarray(shell, found, _bounds(shell, part)))
    elif part.operator == "@a":
        found = found._replace(values=[Value("".join(flag for flag in "aAinrxlu" if flag in found.variable.flags))])
    elif part.operator not in ("", "~", "@", "*"):
        operation = _operation(shell, part, position)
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


def _conditional(shell: Shell, part: Parameter, locator: Locator, found: Found, position: Position) -> list[Piece]:
    """The operators `-`, `=`, `+` and `?`, with or without a colon."""
    kind = part.operator[-1]
    operand = part.operand or ShellWord([], None, position, locator)
    if parameters.is_absent(shell, part, found, position) == (kind == "+"):
        found = found._replace(values=[]) if kind == "+" else parameters.required(shell, part, found, position)
        return _pieces(shell, found, part, locator)
    if kind == "?":
        raise faults.unset_variable(shell, found.name, position, text_of(shell, operand))
    with shell.budget:
        if kind == "=":
            shell.store(found.name, value := value_of(shell, operand), position, found.key)
            return [_piece(value, part, locator, position)]
        pieces = pieces_of(shell, operand)
    if part.quoted and not pieces:
        return [Piece("", QUOTED, locator, part.start, part.end)]
    return [Piece(piece.text, SPLIT, *piece[2:]) if piece.mode == BARE else piece for piece in pieces]


def _bounds(shell: Shell, part: Parameter) -> strings.Bounds:
    return number_of(shell, part.operand) if part.operand else 0, number_of(shell, part.second) if part.second else None


def _operation(shell: Shell, part: Parameter, position: Position) -> strings.Operation:
    if part.operator == ":":
        return strings.Operation(shell, ":", position, ("", ""), _bounds(shell, part))
    with shell.budget:
        texts = [pattern_of(shell, word) if word else "" for word in (part.operand, part.second)]
    return strings.Operation(shell, part.operator, position, texts, (0, None))
