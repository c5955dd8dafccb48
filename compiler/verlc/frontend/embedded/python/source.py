"""A parsed Python file: where its literals stand, and which of its functions lead to a launch."""

import ast
import re
import sys
import warnings
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TypeAlias

from verlc.core.source import Position
from verlc.frontend.embedded import TRAINER_MODULE
from verlc.frontend.embedded.located import Located, Mark, joined
from verlc.frontend.launch import TRAINER_SECTIONS

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

_STRING = r'''(?s)#[^\n]*|(\w*)("""|\'\'\'|"|')((?:\\.|[^\\])*?)\2'''
ONLY_SHOWS = r"(?i)print|log|echo|debug|info|warn|error|exception|dump|add_argument|match|search|compile|patch|assert"
"""The functions that take a command only to show it or look at it."""
_NAMES_A_TRAINER = rf"(?:^|-m\s+|/){TRAINER_MODULE}"
_PART_OF_A_LAUNCH = (
    rf"""["'\s+](?:{"|".join(TRAINER_SECTIONS)})\.[\w.{{}}]+(?:=(?!=)|["'])|{TRAINER_MODULE}"""
    r"""|["']-m["']|python3? -m|\.(?:sh|slurm|sbatch)\b|subprocess\.|os\.(?:system|exec)|submit_job"""
)
_CHANGES_A_COMMAND = (
    r"""["'][+~]*\w+\.[\w.]+="""
    r"""|\b(?i:\w*(?:cmd|command|overrides?|argv|args))(?:\.(?:append|extend|update)| *\+=|\[.*\] *= )"""
    r"""|(?m:^\s*(?:[\w., ]+ = |return )(?:[-\d., e]+|True|False|["'][\w.-]{1,30}["'])$)"""
)


class PythonFile:
    def __init__(self, text: Located) -> None:
        """Raises SyntaxError, ValueError or RecursionError."""
        self.text = text
        self.name = text.position.file
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of escapes in the user's strings.
            self.tree = ast.parse(re.sub("[\udc80-\udcff]", "?", text))
        self._lines = str(text).split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self.literals: dict[ast.AST, Located] = {}
        self._positions: dict[ast.AST, Position] = {}
        self._verdicts: dict[tuple[ast.AST, bool], bool] = {}

    def _offset(self, line: int, column: int) -> int:
        """The parser counts columns in bytes."""
        line = min(line, len(self._lines))
        if not (text := self._lines[line - 1]).isascii():
            column = len(text.encode(errors="replace")[:column].decode(errors="ignore"))
        return self._starts[line - 1] + column

    def span(self, node: ast.expr | ast.stmt) -> slice:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return slice(self._offset(node.lineno, node.col_offset), end)

    def position(self, node: ast.expr | ast.stmt) -> Position:
        if node not in self._positions:
            span = self.span(node)
            self._positions[node] = self.text.locate(span.start, min(span.stop, span.start + 120))
        return self._positions[node]

    def stretches(self, node: ast.Constant | ast.JoinedStr) -> list[Located]:
        """What is written between a literal's quotes. In an f-string, text and fields take turns."""
        written, stretches = self.text[self.span(node)], [Located()]
        for token in (token for token in re.finditer(_STRING, written) if token[2]):
            body, done, depth = written.group(token, 3), 0, 0
            for brace in re.finditer("[{}]", body) if "f" in token[1].lower() else ():
                at = brace.start()
                if not depth and (brace[0] == "}" or at < done or body.startswith("{{", at)):
                    if body.startswith("{{", at) and at >= done:
                        stretches[-1], done = joined([stretches[-1], body[done : at + 1]]), at + 2
                    continue
                depth += 1 if brace[0] == "{" else -1
                if brace[0] == "{" and depth == 1:
                    stretches[-1], done = joined([stretches[-1], body[done:at]]), at
                elif not depth:
                    stretches, done = [*stretches, body[done : at + 1], Located()], at + 1
            stretches[-1] = joined([stretches[-1], body[done:]])
        return stretches

    @cached_property
    def functions(self) -> list[tuple[Definition, str | None]]:
        """The functions and methods that other code can reach, each with the name of its class."""
        found: list[tuple[Definition, str | None]] = []
        for node in self.tree.body:
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            owner = node.name if isinstance(node, ast.ClassDef) else None
            found += [(member, owner) for member in members if isinstance(member, Definition)]
        return found

    @cached_property
    def launching(self) -> set[str]:
        """The names of the functions that hold a part of a launch, or use one that does."""
        texts = [(node.name, self._code(node)) for node, _ in self.functions]
        names: set[str] = set()
        added = {name for name, text in texts if re.search(_PART_OF_A_LAUNCH, text)}
        while added:
            names |= added
            added = {
                name for name, text in texts if name not in names and not added.isdisjoint(re.findall(r"\w+", text))
            }
        return names

    @cached_property
    def called(self) -> set[str]:
        """The names that the file calls somewhere, also as `NAME.remote()`."""
        callees = (node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        own = (
            each for each in callees if getattr(getattr(each, "value", None), "id", "") not in sys.stdlib_module_names
        )
        parts = (part for callee in own for part in (callee, getattr(callee, "value", None)))
        return {getattr(part, "id", None) or getattr(part, "attr", "") for part in parts}

    @cached_property
    def trainer_names(self) -> list[ast.Constant]:
        """The literals that name a trainer's module, other than docstrings and messages."""
        found, pending = [], list[ast.AST]([self.tree])
        while pending:
            match node := pending.pop():
                case ast.Expr(ast.Constant()) | ast.Raise() | ast.Assert() | ast.Compare():
                    pass
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if re.search(ONLY_SHOWS, name):
                    pass
                case ast.keyword("help" | "description" | "epilog" | "usage"):
                    pass
                case ast.Constant(str(text)):
                    found += [node] * bool(re.search(_NAMES_A_TRAINER, text))
                case _:
                    pending += ast.iter_child_nodes(node)
        return found[::-1]

    def leads_to_a_launch(self, node: ast.expr | ast.stmt) -> bool:
        return self._verdict(node, changes_count=False)

    def matters(self, node: ast.expr | ast.stmt) -> bool:
        """Whether the other side of a branch may give another launch, and so is worth an evaluation."""
        return self._verdict(node, changes_count=True)

    def _verdict(self, node: ast.expr | ast.stmt, *, changes_count: bool) -> bool:
        if (node, changes_count) not in self._verdicts:
            code = self._code(node)
            pattern = f"{_PART_OF_A_LAUNCH}|{_CHANGES_A_COMMAND}" if changes_count else _PART_OF_A_LAUNCH
            calls = re.findall(r"(\w+)(?=[.(])", code)
            self._verdicts[node, changes_count] = bool(re.search(pattern, code) or self.launching.intersection(calls))
        return self._verdicts[node, changes_count]

    def _code(self, node: ast.expr | ast.stmt) -> str:
        return str.__getitem__(self.text, self.span(node))


def parsed(text: Located) -> PythonFile:
    """A file is evaluated once for each path through it, and parsed once."""
    return _parsed(text, text.marks[0] if text else None)


@lru_cache(maxsize=16)
def _parsed(text: Located, _start: Mark | None) -> PythonFile:
    return PythonFile(text)
