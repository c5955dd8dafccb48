"""Assignments, and the commands that declare and remove variables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.shell import arithmetic, expansion, strings, syntax
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import ExpansionError
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import UNSET, Elements, Key, Variable

_TARGET = r"(?s)([A-Za-z_][A-Za-z0-9_]*)(?:\[(.+?)\])?"


class Binding(NamedTuple):
    """An assignment with its words expanded. Without a value it only declares the name."""

    name: str
    subscript: str | None
    appends: bool
    value: "Value | list[Value | Binding] | None"
    position: Position


def expand(shell: Shell, assignment: syntax.Assignment) -> Binding:
    name, subscript, appends, written, position = assignment
    key = None if subscript is None else expansion.text_of(shell, subscript)
    if not isinstance(written, list):
        return Binding(name, key, appends, expansion.value_of(shell, written), position)
    return Binding(name, key, appends, expand_all(shell, written, globs=True), position)


def expand_all(
    shell: Shell, words: Sequence[syntax.ShellWord | syntax.Assignment], globs: bool
) -> list[Value | Binding]:
    items: list[Value | Binding] = []
    for word in words:
        if isinstance(word, syntax.ShellWord):
            items += expansion.fields_of(shell, word, globs=globs)
        else:
            items.append(expand(shell, word))
    shell.budget.spend(1 + len(items) // 2)
    return items


def binding_in(word: Value) -> Binding | None:
    """Read `NAME` or `NAME=VALUE` from a word that is expanded already."""
    if not (found := re.match(rf"{_TARGET}(?:(\+?=)|\Z)", word.text)) or is_unknown(found[1]):
        return None
    value = word.slice(found.end(), len(word.text)) if found[3] else None
    return Binding(found[1], found[2], found[3] == "+=", value, word.position)


def set_variable(shell: Shell, target: str, value: Value | list[Value | Binding], position: Position) -> None:
    """Assign to a name that a command was given, as `read` does."""
    if binding := binding_in(Value(target, position)):
        assign(shell, binding._replace(value=value))


def assign(shell: Shell, binding: Binding) -> None:
    _, subscript, appends, value, position = binding
    name = shell.variables.resolve(binding.name)
    old = shell.variables.table.get(name, UNSET)
    if isinstance(value, list):
        flags = old.flags if "A" in old.flags or "a" in old.flags else old.flags + "a"
        elements = _elements(shell, name, value, dict(old.elements()) if appends else {}, flags, position)
        shell.replace(name, Variable(elements, flags, position), position)
    elif value is not None:
        key = None if subscript is None else _key(shell, name, subscript, position)
        before = None
        if appends:
            before = old.at(key)
            is_callers = shell.is_callers(name)
            if is_callers and (name.endswith("PATH") or not shell.takes_unset(name, position, reversible=False)):
                before = Value(shell.unknown(name, f"${{{name}}}"), position)
        shell.store(name, _converted(shell, before, value, old.flags, position), position, key)


def _key(shell: Shell, name: str, subscript: str, position: Position) -> Key:
    return shell.element_key(name, arithmetic.key_of(shell, name, subscript, position), position)


def _converted(shell: Shell, before: Value | None, value: Value, flags: str, position: Position) -> Value:
    """The value to store: appended to `before`, and as `declare -i`, `-l` or `-u` asks."""
    if "i" in flags:
        text = f"({before.text or 0}) + ({value.text or 0})" if before else value.text
        return Value(arithmetic.as_text(shell, arithmetic.calculate(shell, text, position)), value.position)
    if before:
        shell.budget.check_text(len(before.text) + len(value.text))
        shell.budget.spend(len(before.pieces) // 32)
        value = Value.joined([before, value], before.position, "")
    if "l" not in flags and "u" not in flags:
        return value
    if is_unknown(value.text):
        return Value(strings.deferred(shell, value.text, "", ",," if "l" in flags else "^^"), value.position)
    return Value(value.text.lower() if "l" in flags else value.text.upper(), value.position)


def _elements(
    shell: Shell, name: str, items: list[Value | Binding], elements: Elements, flags: str, position: Position
) -> Elements:
    if "A" in flags and items and isinstance(items[0], Value):
        words = [item for item in items if isinstance(item, Value)]
        return elements | dict(zip((key.text for key in words[::2]), [*words[1::2], Value("")], strict=False))
    key: Key = -1 if "A" in flags else max(elements, default=-1)
    for item in items:
        if isinstance(item, Value):
            key = key + 1 if isinstance(key, int) and "A" not in flags else item.text
            elements[key] = _converted(shell, None, item, flags, position) if flags != "a" else item
        elif isinstance(item.value, Value):
            key = _key(shell, name, item.subscript or "", position)
            elements[key] = _converted(shell, elements.get(key) if item.appends else None, item.value, flags, position)
    return elements


def declare(shell: Shell, command: str, words: Sequence[Value | Binding]) -> int:
    """`declare`, `typeset`, `local`, `export` and `readonly`."""
    options = {word.text for word in words if isinstance(word, Value) and word.text.startswith(("-", "+"))}
    added = "".join(option[1:] for option in options if option[0] == "-")
    removed = "".join(option[1:] for option in options if option[0] == "+").replace("A", "")
    operands = [word for word in words if isinstance(word, Binding) or word.text not in options]
    if set(added) & set("fFp"):
        names = [word.text for word in operands if isinstance(word, Value)]
        known = shell.variables.table if set(added).isdisjoint("fF") else shell.functions
        return int(any(name not in known for name in names))
    if command == "export":
        added, removed = ("", "x") if "n" in added else (added + "x", "")
    added += "r" * (command == "readonly")
    added = "".join(sorted(set(added)))
    local = command not in ("export", "readonly") and "g" not in added and bool(shell.variables.frames)
    if command == "local" and not shell.variables.frames:
        return 1
    status = 0
    for word in operands:
        if binding := word if isinstance(word, Binding) else binding_in(word):
            status |= _declare_one(shell, binding, re.sub("[^aAilnrux]", "", added), removed, local)
        elif isinstance(word, Value) and is_unknown(word.text.partition("=")[0]):
            shell.evaluation.note_unread_code(f"`{command}` is given names that are unknown", word.position)
        else:
            status = 1
    return status


def _declare_one(shell: Shell, binding: Binding, added: str, removed: str, local: bool) -> int:
    variables, name = shell.variables, binding.name
    if local:
        variables.make_local(name, Variable(None, "x" * ("x" in variables.table.get(name, UNSET).flags)))
    name = name if "n" in added + removed else variables.resolve(name)
    if binding.value is None and shell.is_callers(name) and not set(added) & set("aAi"):
        return 0
    old = variables.table.get(name, UNSET)
    if "r" in old.flags and binding.value is not None:
        return 1
    if isinstance(binding.value, Value) and set(added) & set("aA") and re.fullmatch(r"\(.*\)", binding.value.text):
        shell.evaluation.assume(f"the quoted list that is assigned to `{name}` is taken as one word", binding.position)
    flags = "".join(flag for flag in dict.fromkeys(old.flags + added.replace("r", "")) if flag not in removed)
    content = old.content
    if "A" in added and "A" not in old.flags:
        content = {str(key): value for key, value in old.elements().items()}
    elif "a" in added:
        content = old.elements()
    if "n" in added and isinstance(binding.value, Value):
        variables.table[name] = Variable(binding.value, flags, binding.position)
        return 0
    if name in variables.table or not binding.appends or set(added) & set("aAi"):
        variables.table[name] = Variable(content, flags, old.assigned_at)
    assign(shell, binding)
    assigned = variables.table.get(name, UNSET)
    variables.table[name] = assigned._replace(flags="".join(dict.fromkeys(assigned.flags + flags + added)))
    return 0


def unset(shell: Shell, words: Sequence[Value]) -> int:
    options = "".join(word.text for word in words if word.text.startswith("-"))
    for word in words:
        if "f" in options or (not options and word.text not in shell.variables.table):
            shell.functions.pop(word.text, None)
        if "f" in options or not (binding := binding_in(word)):
            continue
        name = binding.name if "n" in options else shell.variables.resolve(binding.name)
        variable = UNSET
        if binding.subscript not in (None, "@", "*"):
            old = shell.variables.table.get(name, UNSET)
            key = arithmetic.key_of(shell, name, binding.subscript or "", word.position)
            shell.budget.spend(len(old.elements()) // 32)
            variable = old._replace(content={at: value for at, value in old.elements().items() if at != key})
        try:
            shell.replace(name, variable, word.position)
        except ExpansionError:
            return 1
    return 0
