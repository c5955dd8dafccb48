"""Digests of a file's functions, and of the statements in them that read a config key or refuse a value.

A function's description has parts joined with `;`. The first is its own digest. Each other is a statement's digest and
the names that it reads. The digest covers the conditions that the statement stands under. A check, marked with `!`, is
an `assert`, a `raise` or a call that validates. Its digest also covers the variables that it reads and the returns
before it. So a digest stays the same for as long as the statement does the same, whatever happens around it.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from verlc.core.trees import flatten, key_and_sections
from verlc.upstream.extract.package import PARSE_ERRORS, assigned_value, last_name, parse
from verlc.upstream.extract.syntax import definitions, syntax_digest
from verlc.upstream.profiles import Profile

_VALIDATES = re.compile(r"(?:^|_)(?:validate|check|verify|instantiate|to_dataclass)(?:_|$)")
_LOGS = re.compile(r"p?print\w*|log_\w+|debug|info|warn|warning(?:_once)?")
_ARITHMETIC = frozenset(["get", "getattr", "hasattr", "select", "int", "float", "bool", "min", "max", "len"])


class KeyNames(NamedTuple):
    """The parts of a release's dotted keys."""

    last: frozenset[str]
    sections: frozenset[str]


@cache
def _key_names(release: Profile) -> KeyNames:
    facts = release.facts
    folders = [facts("configs"), *facts("entry_configs").values()] if release.uses_hydra else []
    documents = (config["document"] for folder in folders for config in folder.values())
    keys = [key.split(".") for document in documents if isinstance(document, dict) for key in flatten(document)]
    fields = (field for described in facts("dataclasses")["classes"].values() for field in described["fields"])
    last = frozenset([*(key[-1] for key in keys), *fields]) - {"_target_"}
    groups = [name.split("/") for folder in folders for name in folder]
    sections = frozenset(name for key in keys + groups for name in key[:-1])
    return KeyNames(last - sections | {name for name in last if "_" in name}, sections)


def describe_functions(content: bytes, release: Profile, only: str | None = None) -> dict[str, str]:
    """By qualified name, for a file of the release or of a fork of it. A file that does not parse has none."""
    try:
        found = definitions(parse(content))
        constants = {name: value for name, node in found.items() if (value := assigned_value(node))}
        wanted = {name: _WithoutWording().visit(node) for name, node in found.items() if only in (None, name)}
        return {name: ";".join(_describe(name, node, constants, _key_names(release))) for name, node in wanted.items()}
    except PARSE_ERRORS:
        return {}


def _describe(name: str, node: ast.stmt, constants: Mapping[str, ast.expr], names: KeyNames) -> list[str]:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [_digest(node)]
    walk = _Walk(name.rpartition(".")[0], constants, names)
    walk.block(node.body, _Read("", frozenset()))
    return [_digest(node), *walk.lines]


def _digest(*parts: ast.AST | str) -> str:
    text = " ".join(part if isinstance(part, str) else syntax_digest(part) for part in parts)
    return sha256(text.encode()).hexdigest()[:8]


class _WithoutWording(ast.NodeTransformer):
    """Drops what cannot change an outcome: messages, logging and annotations."""

    def generic_visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Assert():
                node.msg = None
            case ast.Raise(exc=ast.expr() as error):
                return ast.Raise(ast.Name(last_name(error), ast.Load()), None)
            case ast.Expr(ast.Call() as call) if _LOGS.fullmatch(last_name(call)):
                return None
            case ast.Pass() | ast.Expr(ast.Constant()):
                return None
            case ast.AnnAssign(target, _, ast.expr() as value):
                return ast.Assign([target], value)
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                node.returns = None
            case ast.expr():
                return node
        super().generic_visit(node)
        return None if isinstance(node, ast.If) and not node.body and not node.orelse else node


class _Read(NamedTuple):
    digest: str
    names: frozenset[str]
    traced: str = ""
    """The digest of all that went into the variables that it reads."""

    def then(self, other: "_Read", how: str = "") -> "_Read":
        digest, traced = _digest(self.digest, how, other.digest), _digest(self.traced, other.traced)
        return _Read(digest, self.names | other.names, traced)


class _Walk:
    def __init__(self, owner: str, constants: Mapping[str, ast.expr], names: KeyNames) -> None:
        self.owner, self.constants, self.names = owner, constants, names
        self.lines: list[str] = []
        self.variables: dict[str, _Read] = {}
        self.exits: list[tuple[ast.stmt, str]] = []

    def block(self, body: list[ast.stmt], under: _Read) -> None:
        for node in body:
            before = len(self.exits)
            match node:
                case ast.If(test) | ast.While(test):
                    condition = self._read(test)
                    self._note(test, condition, under)
                    self.block(node.body, under.then(condition))
                    self.block(node.orelse, under.then(condition, "else"))
                case ast.For() | ast.AsyncFor():
                    items = self._read(node.iter)
                    self._note(node.iter, items, under)
                    self._store(node.target, items, under)
                    self.block([*node.body, *node.orelse], under)
                    self.exits[before:] = [each for each in self.exits[before:] if isinstance(each[0], ast.Return)]
                case ast.With() | ast.AsyncWith():
                    self.block([*(ast.Expr(item.context_expr) for item in node.items), *node.body], under)
                case ast.Try():
                    self.block(node.body, under.then(_Read(_digest(*node.handlers), frozenset()), "try"))
                    self.block(
                        [*(s for each in node.handlers for s in each.body), *node.orelse, *node.finalbody], under
                    )
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self.block(node.body, under)
                    del self.exits[before:]
                    self.variables[node.name] = _Read(_digest(node), frozenset())
                case _:
                    self._statement(node, under)

    def _statement(self, node: ast.stmt, under: _Read) -> None:
        read = self._read(node)
        self._note(node, read, under)
        if isinstance(node, ast.Return | ast.Continue | ast.Break):
            self.exits.append((node, under.digest + under.traced))
        elif isinstance(node, ast.Assign | ast.AugAssign):
            # What comes out of another function is no longer that key's value.
            calls = {last_name(each) for each in ast.walk(assigned_value(node) or node) if isinstance(each, ast.Call)}
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._store(target, read if calls <= _ARITHMETIC else read._replace(names=frozenset()), under)

    def _store(self, target: ast.expr, value: _Read, under: _Read) -> None:
        for each in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            if path := _path(each):
                earlier = self.variables.get(path, _Read("", frozenset()))
                self.variables[path] = earlier.then(value).then(under._replace(names=frozenset()))

    def _read(self, node: ast.AST) -> _Read:
        names, traced = set(_names_in(node)), []
        paths = {outer for each in ast.walk(node) for outer in key_and_sections(_path(each))}
        for path in sorted(paths):
            if variable := self.variables.get(path):
                names |= variable.names
                traced += [variable.digest, variable.traced]
            elif constant := self.constants.get(re.sub(r"^(?:self|cls)\.", f"{self.owner}.", path)):
                traced.append(_digest(constant))
        return _Read(_digest(node), frozenset(names), _digest(*traced))

    def _note(self, node: ast.AST, read: _Read, under: _Read) -> None:
        whole = under.then(read)
        calls = {last_name(each) for each in ast.walk(node) if isinstance(each, ast.Call)}
        if (validators := set(filter(_VALIDATES.search, calls))) or isinstance(node, ast.Assert | ast.Raise):
            digest = _digest(whole.digest, whole.traced, *(condition for _, condition in self.exits))
            names = whole.names & (self.names.last | self.names.sections) | validators
            self.lines.append(" ".join([f"!{digest[:5]}", *sorted(names)]))
        elif keys := self.names.last.intersection(_names_in(node)):
            self.lines.append(" ".join([whole.digest[:5], *sorted(keys)]))


def _names_in(node: ast.AST) -> Iterator[str]:
    """What may name a key: an attribute, the text in `get("name")`, or a variable that is no single word."""
    for each in ast.walk(node):
        match each:
            case ast.Attribute(attr=name):
                yield name
            case ast.Constant(str(text)):
                yield from text.split(".")
            case ast.Name(name) if "_" in name:
                yield name


def _path(node: ast.AST) -> str:
    """`a.b` for that attribute, and for an item of it. Empty for any other kind of expression."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(value, name) if outer := _path(value):
            return f"{outer}.{name}"
        case ast.Subscript(value):
            return _path(value)
    return ""
