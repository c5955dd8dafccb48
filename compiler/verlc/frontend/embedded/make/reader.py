"""Reads a Makefile's assignments, conditionals and rules, as GNU make does."""

import re
from typing import NamedTuple

from verlc.core.source import Position, Source
from verlc.core.unknown import is_unknown
from verlc.frontend.embedded import commands
from verlc.frontend.embedded.located import Located, joined, of_source, of_value, substituted, without
from verlc.frontend.embedded.make.expansion import Expander, MakeVariable, outside_references, words_in
from verlc.frontend.shell import conditions, scripts, unchecked
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value

_OPERATOR = r":{1,3}=|[?+!]?="
_MODIFIERS = r"(?:(?:export|override|private)\s+(?![?+!:]*=))*"


class Rule(NamedTuple):
    prerequisites: list[str]
    recipe: list[Located]
    assignments: list[Located]
    """The variables that hold for this target alone."""


class Makefile:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.expander = Expander(shell, self.read_text)
        self.rules: dict[str, Rule] = {}
        self.exported: set[str] = set()
        self.exports_all = False

    def read(self, source: Source | Value) -> None:
        if isinstance(source, Value):
            self.read_text(of_value(source))
            return
        self.shell.evaluation.analysis.sources[source.name] = source
        names = self.expander.variables.get("MAKEFILE_LIST", MakeVariable(Located())).text
        self.expander.variables["MAKEFILE_LIST"] = MakeVariable(f"{names} " + Located(source.name), True)
        self.read_text(of_source(source))

    def read_text(self, text: Located) -> None:
        lines = (text.group(found) for found in re.finditer(r"(?m)^(?:[^\\\n]|\\.|\\\n|\\\Z)+", text))
        branches: list[bool | None] = []
        """For each open conditional: whether its branch is taken, or None once none of the rest can be."""
        targets: list[Rule] = []
        with self.shell.budget:
            for written in lines:
                self.shell.budget.spend()
                if written.startswith("\t") and targets:
                    for rule in targets if all(branches) else ():
                        rule.recipe.append(written[1:])
                    continue
                line = without(r"(?<!\\)#.*|\\(?=#)", _on_one_line(written))
                line = line[len(line) - len(line.lstrip()) :]
                if not line or self._conditional(line.trimmed(), branches):
                    continue
                if head := re.match(rf"({_MODIFIERS})define\s+(\S+?)\s*({_OPERATOR})?\s*$", line):
                    body = []
                    while (part := next(lines, None)) is not None and not re.match(r"\s*endef\b", part):
                        body.append(_on_one_line(part))
                    if all(branches):
                        self.assign(f"{head[1]}{head[2]}{head[3] or '='}" + joined(body, "\n"))
                elif all(branches):
                    targets = self._statement(line)

    def _conditional(self, line: Located, branches: list[bool | None]) -> bool:
        if not (found := re.match(r"(?:(else|endif)\b\s*)?(?:(ifn?(?:eq|def))\b\s*)?", line)) or not found[0]:
            return False
        if found[1] == "endif":
            del branches[-1:]
            return True
        is_open = branches.pop() is False if found[1] and branches else all(branches)
        holds = is_open and (not found[2] or self._holds(found[2], line[found.end() :]) != found[2].startswith("ifn"))
        branches.append(holds if is_open else None)
        return True

    def _holds(self, directive: str, text: Located) -> bool:
        expand, position = self.expander.expand, text.position
        if directive.endswith("def"):
            variable = self.expander.variables.get(name := str(expand(text)).strip())
            return bool(variable.text) if variable else not self.expander.is_empty(self.expander.value(name), position)
        if quoted := re.fullmatch(r"""(["'])(.*?)\1\s+(["'])(.*)\3""", text):
            sides = text.group(quoted, 2), text.group(quoted, 4)
        else:
            comma = next((found.start() for found in outside_references(",", text)), 0)
            sides = text[1:comma].trimmed(), text[comma + 1 : -1].trimmed()
        return conditions.equal(self.shell, str(expand(sides[0])), str(expand(sides[1])), position)

    def _statement(self, line: Located) -> list[Rule]:
        """The rules that the recipe below belongs to."""
        separator = next(outside_references(rf"{_OPERATOR}|::?", line), None)
        if separator and separator[0].endswith("="):
            self.assign(line)
        elif include := re.match(r"(-|s)?include\s", line):
            for name in words_in(self.expander.expand(line[include.end() :])):
                self._include(name.as_value(), line.position, is_optional=bool(include[1]))
        elif re.match(r"export\b", line):
            names = self.expander.expand(line).split()[1:]
            self.exported.update(names)
            self.exports_all |= not names or is_unknown(names)
        elif separator:
            return self._rule(self.expander.expand(line[: separator.start()]).split(), line[separator.end() :])
        else:
            self.expander.expand(line)
        return []

    def _include(self, name: Value, position: Position, *, is_optional: bool) -> None:
        if source := scripts.load(self.shell, name, position):
            self.read(source)
        elif not is_optional:
            unchecked.unread_source(self.shell, name, position)

    def _rule(self, targets: list[str], rest: Located) -> list[Rule]:
        self.exports_all |= ".EXPORT_ALL_VARIABLES" in targets
        rules = [self.rules.setdefault(target, Rule([], [], [])) for target in targets]
        found = next(outside_references(rf"{_OPERATOR}|;", rest), None)
        if found and found[0] != ";":
            for rule in rules:
                rule.assignments.append(rest.trimmed())
            return []
        prerequisites = self.expander.expand(rest[: found.start()] if found else rest).replace("|", " ").split()
        for rule in rules:
            rule.prerequisites.extend(prerequisites)
            rule.recipe.extend([rest[found.end() :]] if found else [])
        return rules

    def assign(self, line: Located, *, from_caller: bool = False) -> None:
        found, head = next(outside_references(_OPERATOR, line)), re.match(_MODIFIERS, line)
        modifiers, operator, expander = head[0] if head else "", found[0], self.expander
        name = str(expander.expand(line[len(modifiers) : found.start()])).strip()
        text = without(r"\A[ \t]+", line[found.end() :])
        old, is_fixed = expander.variables.get(name), from_caller or "override" in modifiers
        if from_caller or "export" in modifiers:
            self.exported.add(name)
        if old and ((old.is_fixed and not is_fixed) or operator == "?="):
            return
        if not old and operator in ("?=", "+=") and (inherited := commands.variable(self.shell, name, line.position)):
            old = expander.variables[name] = MakeVariable(inherited)
            if operator == "?=":
                return
        if operator == "+=" and old:
            added = expander.expand(text) if old.is_expanded else text
            expander.variables[name] = old._replace(text=joined(filter(None, [old.text, added]), " "))
        elif operator == "!=":
            expander.variables[name] = MakeVariable(expander.output_of(expander.expand(text), line.position), True)
        else:
            is_expanded = operator.startswith(":")
            expander.variables[name] = MakeVariable(
                expander.expand(text) if is_expanded else text, is_expanded, is_fixed
            )


def _on_one_line(text: Located) -> Located:
    return substituted(r"(?:[ \t]*\\\n)+[ \t]*", lambda _: " ", text)
