"""Turns words into strings and arguments: parameters, command substitution, arithmetic and word splitting."""

import re
from collections.abc import Sequence

from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER
from verlc.frontend.shell import arithmetic, faults, parameters, patterns, strings, syntax
from verlc.frontend.shell.evaluation import Stream
from verlc.frontend.shell.parameters import Found
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import Arithmetic, ExpansionError, Parameter, ShellWord, Substitution
from verlc.frontend.shell.values import BARE, BREAK, NOWHERE, QUOTED, SPLIT, Locator, Piece, Value, has_blank
from verlc.frontend.shell.variables import DEFAULT_IFS

_BLANKS = " \t\n"


def _pieces_of(shell: Shell, word: ShellWord) -> list[Piece]:
    pieces = []
    length = 0
    for part in word.parts:
        if isinstance(part, Piece):
            pieces.append(part)
            length += len(part.text)
            continue
        if isinstance(part, Parameter):
            expanded = _parameter(shell, part, word.locator)
        else:
            text = _computed(shell, part, word.locator.locate(part.start, part.end))
            expanded = [Piece(text, QUOTED if part.quoted else SPLIT, word.locator, part.start, part.end)]
        pieces += expanded
        for piece in expanded:
            length += len(piece.text)
        if length > 255 or len(expanded) > 1:
            shell.budget.check_text(length)
            shell.budget.spend(len(expanded) // 2)
    shell.budget.spend(1 + len(word.parts) + length // 256)
    return pieces


def text_of(shell: Shell, word: ShellWord) -> str:
    return word.plain if word.plain is not None else "".join([piece.text for piece in _pieces_of(shell, word)])


def value_of(shell: Shell, word: ShellWord) -> Value:
    """The word as one string, as in an assignment."""
    if word.plain is not None:
        return Value(word.plain, word.position)
    return _joined(shell, _pieces_of(shell, word), word)


def pattern_of(shell: Shell, word: ShellWord) -> str:
    """The word as a glob or regular expression, in which quoted characters match themselves."""
    pieces = _pieces_of(shell, word)
    return "".join(patterns.escape(piece.text) if piece.mode == QUOTED else piece.text for piece in pieces)


def number_of(shell: Shell, word: ShellWord) -> arithmetic.Number:
    return arithmetic.calculate(shell, text_of(shell, word), word.position)


def _joined(shell: Shell, pieces: list[Piece], word: ShellWord) -> Value:
    value = (len(pieces) == 1 and pieces[0].value) or Value.of(pieces, word.position)
    if len(value.pieces) > 32:
        shell.budget.spend(len(value.pieces) // 32)
    return value


def _computed(shell: Shell, part: Arithmetic | Substitution, position: Position) -> str:
    if isinstance(part, Arithmetic):
        return arithmetic.as_text(shell, arithmetic.calculate(shell, text_of(shell, part.expression), position))
    if part.kind == ">":
        return "/dev/stdout"
    child = shell.fork()
    output: Stream = []
    child.streams[1] = child.captured = output
    if "inherit_errexit" not in child.options:
        child.options -= {"errexit"}
    match part.body.commands:
        case [syntax.Simple(assignments=[], words=[], redirects=[redirect])] if redirect.operator == "<":
            output += shell.read_file(text_of(shell, redirect.target), position)
            status = 0
        case _:
            # A failure in here reaches `set -e` only through the command that holds the substitution.
            early_exit = shell.evaluation.early_exit
            status = shell.run(child, syntax.Subshell(part.body, "substitution", position))
            shell.evaluation.early_exit = early_exit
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
        message = f"`{part.name.splitlines()[0][:60]}` is not a substitution that bash knows"
        raise ExpansionError(message, position, remedy)
    subscript = None if part.subscript is None else text_of(shell, part.subscript)
    if part.prefix == "!":
        found = parameters.indirect(shell, part, subscript, position)
    else:
        found = parameters.look_up(shell, part.name, subscript, position)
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
    if parameters.is_absent(shell, part.operator, operand, found, position) == (kind == "+"):
        found = found._replace(values=[]) if kind == "+" else parameters.required(shell, part, found, position)
        return _pieces(shell, found, part, locator)
    if kind == "?":
        raise faults.unset_variable(shell, found.name, position, text_of(shell, operand))
    match operand.parts:
        case [Piece() as default] if kind != "=" and default.mode != BARE:
            return [default]
    with shell.budget:
        if kind == "=":
            shell.store(found.name, value := value_of(shell, operand), position, found.key)
            return [_piece(value, part, locator, position)]
        pieces = _pieces_of(shell, operand)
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


def fields_of(shell: Shell, word: ShellWord, *, globs: bool) -> list[Value]:
    """The arguments that a word becomes. A glob stays as it is, or with `globs` stands for unknown files."""
    if word.plain is not None and not (globs and "*" in word.plain):
        return [Value(word.plain, word.position)]
    fields = []
    for pieces in _split(shell, _pieces_of(shell, word)):
        field = _joined(shell, pieces, word)
        if globs and "*" in field.text and _is_glob(shell, field.text, pieces):
            field = _matching_files(shell, pieces, word)
        elif len(pieces) == 1 and pieces[0].mode == SPLIT and _may_be_many(shell, field):
            field = Value(field.text, field.position, field.assigned_at, (), f"v+=({shell.unknowns[field.text]})")
        fields.append(field)
    return fields


def _is_glob(shell: Shell, text: str, pieces: list[Piece]) -> bool:
    is_path = re.search(r"/|^\*|\*$|\*\.", text) and not re.match(r"[+~-]*[\w.@-]+=", text)
    return bool(is_path) and "noglob" not in shell.options and any(p.mode != QUOTED and "*" in p.text for p in pieces)


def _matching_files(shell: Shell, pieces: list[Piece], word: ShellWord) -> Value:
    """The files are the cluster's, so even one that matches here says nothing."""
    pattern = ""
    for piece in pieces:
        stretches = [piece.text] if piece.mode == QUOTED else re.split(r"([*?]|\[[\w!^-]+\])", piece.text)
        pattern += "".join(text if index % 2 else shell.quote(text) for index, text in enumerate(stretches) if text)
    listing = f"ls -d {pattern}"
    if shell.directory != shell.evaluation.script.directory and not pattern.startswith("/"):
        listing = f"{{ cd {shell.quote(shell.directory)} && {listing}; }}"
    shown = shell.describe("".join(piece.text for piece in pieces))
    shell.evaluation.assume(f"the files that match `{shown}` are unknown", word.position)
    return Value(shell.unknown("files", f"$({listing})"), word.position, spread=f"v+=($({listing}))")


def _may_be_many(shell: Shell, field: Value) -> bool:
    return field.text.startswith("__") and not shell.unknowns.get(field.text, "$((").startswith("$((")


def delimiter_of(separators: str) -> re.Pattern[str]:
    """Matches a delimiter, as group `hard` if it is more than blanks; or, as group `unknown`, a placeholder."""
    blanks = "".join(character for character in _BLANKS if character in separators)
    others = re.escape("".join(sorted(set(separators) - set(_BLANKS))))
    padding = f"[{blanks}]*" if blanks else ""
    hard = f"{padding}[{others}]{padding}" if others else "(?!)"
    soft = f"[{blanks}]+" if blanks else "(?!)"
    return re.compile(f"(?P<unknown>{PLACEHOLDER.pattern})|(?P<hard>{hard})|{soft}")


def _split(shell: Shell, pieces: list[Piece]) -> list[list[Piece]]:
    fields: list[list[Piece]] = []
    current: list[Piece] = []
    after_blank, at_blanks = False, shell.variables.table.get("IFS") is DEFAULT_IFS
    for piece in pieces:
        stays_whole = piece.mode == BARE or (piece.mode == SPLIT and at_blanks and not has_blank(piece.text))
        if piece.mode == QUOTED or (stays_whole and piece.text):
            current.append(piece)
            continue
        for item in _cut(shell, piece) if piece.mode == SPLIT else (piece,):
            if isinstance(item, bool) or item.mode == BREAK:
                hard = item is True
                if current or (hard and not after_blank):
                    fields.append(current)
                    current, after_blank = [], True
                after_blank &= not hard
            elif item.text or item.mode == QUOTED:
                current.append(item)
    return [*fields, current] if current else fields


def _cut(shell: Shell, piece: Piece) -> Sequence[Piece | bool]:
    """The stretches of an unquoted expansion, with a flag for each delimiter: whether it is hard."""
    if not piece.text:
        return ()
    separators = shell.variables.text("IFS", _BLANKS)
    items: list[Piece | bool] = []
    done = 0
    shell.budget.spend(len(separators) // 4)
    for found in delimiter_of(separators).finditer(piece.text):
        shell.budget.spend(2)
        if not found["unknown"]:
            items += [_stretch(piece, done, found.start()), bool(found["hard"])]
            done = found.end()
    return [*items, _stretch(piece, done, len(piece.text))] if items else (piece,)


def _stretch(piece: Piece, start: int, end: int) -> Piece:
    value = piece.value.slice(start, end) if piece.value and end > start else None
    return Piece(piece.text[start:end], SPLIT, piece.locator, piece.start, piece.end, value, piece.assigned_at)
