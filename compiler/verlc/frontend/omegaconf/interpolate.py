"""Resolving `${...}` over a tree of plain maps and lists, by OmegaConf's rules."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from verlc.core.diagnostics import Rule
from verlc.core.trees import ABSENT, MISSING
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.omegaconf.expressions import ExpressionError, Joined, Lookup, ResolverCall, Uncommon, parse_text

INTERPOLATION_SYNTAX = Rule(
    "interpolation-syntax",
    "error",
    r"""A value holds `${` but is no valid interpolation.

    OmegaConf parses every value that holds `${`, and fails if it is no complete interpolation. Write `\${` for the
    two characters themselves.""",
)
INTERPOLATION_KEY = Rule(
    "interpolation-key",
    "error",
    """An interpolation names a key that is absent or has no value.

    A `${...}` names a key that the config lacks, or one that is still `???`. A shell variable in single quotes looks
    like this too, since bash leaves it for OmegaConf.""",
)
INTERPOLATION_CYCLE = Rule(
    "interpolation-cycle",
    "error",
    """Interpolations lead back to themselves.

    A value such as `${a.b}` takes another key's value. When such references lead back to where they began, OmegaConf
    raises an error on reading any of them. The stock config has references of its own, so one override can close a
    loop.""",
)
INTERPOLATION_RESOLVER = Rule(
    "interpolation-resolver",
    "error",
    """A `${name:...}` is unknown, or fails on its input.

    `${name:...}` calls a resolver. Upstream registers none, so only OmegaConf's `oc.*` and Hydra's own exist, unless
    your project adds more. In particular there is no arithmetic: do that in the shell.""",
)
INTERPOLATION_LIMIT = Rule(
    "interpolation-limit",
    "error",
    """Interpolations chain or expand past verlc's limits.

    verlc follows a chain of at most 64 interpolations, 16 levels of them in one value, and expands at most 25,000
    values or 1 MB of text. Past that it does not work the value out. This is a limit of verlc, which keeps a small
    file from taking all the memory.""",
)

MAX_CHAIN = 64
MAX_STEPS = 25_000
_CHARACTERS_A_STEP = 40
_SIMPLE_KEY = re.compile(r"(?!.*__UNKNOWN_)\w[\w.]*")
_NAMES = r"[a-z]\w*(?:\.[a-z]\w*)+"
_PLAIN = frozenset((int, float, bool, type(None)))

KeyPath = tuple[Any, ...]


def dotted(path: KeyPath) -> str:
    try:
        return ".".join(path)
    except TypeError:  # A list's index, or a key that YAML reads as a number.
        return ".".join(map(str, path))


def child(node: Any, name: str) -> tuple[Any, Any]:
    """The key or index that `name` stands for in a map or list, and what is there."""
    if isinstance(node, dict):
        return name, node.get(name, ABSENT)
    if isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(node):
        return int(name), node[int(name)]
    return name, ABSENT


class ResolutionError(Exception):
    """`message` continues a sentence that starts with the key at fault. `keys` are the others that take part."""

    def __init__(self, rule: Rule, message: str, remedy: str | None = None, keys: Iterable[str] = ()) -> None:
        self.rule, self.message, self.remedy, self.keys = rule, message, remedy, tuple(keys)
        self.path: KeyPath = ()


def syntax_failure(error: ExpressionError) -> ResolutionError:
    if error.too_large:
        return over_limit()
    remedy = r"write `${section.key}` or `${name:arguments}`; for a literal `${`, write `\${`"
    return ResolutionError(INTERPOLATION_SYNTAX, "is not a valid interpolation", remedy)


def over_limit() -> ResolutionError:
    message = f"passes the limit on interpolation ({MAX_CHAIN} links, {MAX_STEPS:,} values or 1 MB of text)"
    return ResolutionError(INTERPOLATION_LIMIT, message, "write some of the values out")


def _cycle(paths: list[KeyPath]) -> ResolutionError:
    keys = [dotted(path) for path in paths]
    route = " → ".join(f"`{key}`" for key in [*keys[:6], *(["…"] if len(keys) > 6 else []), keys[0]])
    return ResolutionError(INTERPOLATION_CYCLE, f"depends on itself: {route}", "give one of these a value", keys)


@lru_cache(maxsize=1024)
def _reference(text: str) -> tuple[str, list[str]] | None:
    """The key and its parts, if the text is only `${a.b}` or `${oc.select:a.b,WORD}`."""
    found = re.fullmatch(rf"\$\{{(?:({_NAMES})|oc\.select:({_NAMES}),[\w.]+)\}}", text)
    return ((key := found[1] or found[2]), key.split(".")) if found else None


class Container:
    """A map or list of the tree, still unresolved, with the place from which its relative keys start."""

    def __init__(self, path: KeyPath, node: Any) -> None:
        self.path, self.node = path, node

    def __str__(self) -> str:
        return repr(self.node)


Functions = Callable[["Interpolator", KeyPath, str, tuple[Any, ...]], Any]


class Interpolator:
    """Remembers what it resolves, so it is good for one state of the tree only."""

    def __init__(
        self, tree: dict[Any, Any], functions: Functions, convert: Callable[[KeyPath, Any], Any] | None = None
    ) -> None:
        self.tree = tree
        self.follows: dict[KeyPath, list[str]] = {}
        """For each interpolation, the keys that it reads."""
        self.failures: dict[KeyPath, ResolutionError] = {}
        """For each interpolation that fails, the first cause."""
        self._functions, self._convert = functions, convert
        self._values: dict[KeyPath, Any] = {}
        self._chain: list[KeyPath] = []
        self._copying: list[KeyPath] = []
        self._steps = 0

    def resolve(self) -> dict[Any, Any]:
        """A resolved copy of the tree. An interpolation that fails stays as written, and is listed in `failures`."""
        resolved: dict[Any, Any] = self._expand((), self.tree, 0)
        return resolved

    def value(self, path: KeyPath, raw: Any) -> Any:
        """What stands at `path`: a Container, a scalar, or a plain list or map that a resolver made."""
        if isinstance(raw, (dict, list)):
            return Container(path, raw)
        if not (isinstance(raw, str) and "${" in raw):
            return raw
        if path not in self._values:
            self._values[path] = self._interpolate(path, raw)
        return self._values[path]

    def plain(self, value: Any, depth: int = 0) -> Any:
        """A result of `value` or `select`, with every Container in it resolved."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Container):
            self._spend(len(value.node) + len(repr(value.node)) // _CHARACTERS_A_STEP)
            if depth > MAX_CHAIN:
                raise over_limit()
            return self._expand(value.path, value.node, depth)
        if isinstance(value, dict):
            return {key: self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, str):
            self._spend(len(value) // _CHARACTERS_A_STEP)
        return value

    def select(self, key: str, origin: KeyPath = ()) -> Any:
        """The value at `key` as seen from the value at `origin`, or ABSENT."""
        node: Any = self.tree
        for name in key.split("."):
            if type(node) is not dict:
                return self._select_step_by_step(key, origin)
            if name not in node:
                return ABSENT if _SIMPLE_KEY.fullmatch(key) else self._select_step_by_step(key, origin)
            node = node[name]
        # Nearly every key is a plain path to a plain value.
        if type(node) in _PLAIN or (type(node) is str and "${" not in node and node != MISSING):
            if origin in self.follows:
                self.follows[origin].append(key)
            return node
        return self._select_step_by_step(key, origin)

    def _select_step_by_step(self, key: str, origin: KeyPath) -> Any:
        if unknown := PLACEHOLDER.search(key):
            return unknown[0]
        relative = key.lstrip(".")
        dots = len(key) - len(relative)
        if dots > len(origin):
            raise ResolutionError(INTERPOLATION_KEY, f"refers to `{key}`, above the top of the config", "drop a dot")
        names = re.findall(r"[^.\[\]]+", relative) if "[" in relative else relative.split(".")
        names = [*map(str, origin[:-dots]), *names] if dots else names
        found: Any = Container((), self.tree)
        for name in names:
            if not isinstance(found, Container):
                return found if isinstance(found, str) and PLACEHOLDER.fullmatch(found) else ABSENT
            if isinstance(found.node, list) and not name.lstrip("-").isdigit():
                message = f"refers to `{key}`, but `{dotted(found.path)}` is a list"
                raise ResolutionError(INTERPOLATION_KEY, message, "name an item by its index", [dotted(found.path)])
            index, raw = child(found.node, name)
            if raw is ABSENT:
                return ABSENT
            found = self.value((*found.path, index), raw)
        if origin in self.follows and found != MISSING:
            self.follows[origin].append(".".join(names))
        return found

    def evaluate(self, expression: Any, path: KeyPath) -> Any:
        self._spend(1)
        if isinstance(expression, ResolverCall):
            arguments = [self.evaluate(it, path) if isinstance(it, tuple) else it for it in expression.arguments]
            return self._functions(self, path, expression.name, tuple(arguments))
        if isinstance(expression, Lookup):
            return self.look_up(expression.key, path)
        if isinstance(expression, Joined):
            return "".join([self._text(self.evaluate(part, path)) for part in expression.parts])
        return self._visit(expression.tree, path) if isinstance(expression, Uncommon) else expression

    def look_up(self, key: str, path: KeyPath) -> Any:
        found = self.select(key, path)
        if found is ABSENT or found == MISSING:
            dots = len(key) - len(key.lstrip("."))
            target = dotted((*path[:-dots], key[dots:])) if dots else key
            state = "does not exist" if found is ABSENT else "has no value yet"
            remedy = None if found is ABSENT else f"set `{target}`"
            raise ResolutionError(INTERPOLATION_KEY, f"refers to `{target}`, which {state}", remedy, [target])
        if isinstance(found, Container) and found.path == path[: len(found.path)]:
            raise ResolutionError(INTERPOLATION_CYCLE, "refers to a section that it is part of", "name one key in it")
        return found

    def _interpolate(self, path: KeyPath, text: str) -> Any:
        if path in self.failures:
            raise self.failures[path]
        if path in self._chain:
            raise _cycle(self._chain[self._chain.index(path) :])
        if len(self._chain) >= MAX_CHAIN:
            raise over_limit()
        self._chain.append(path)
        self.follows[path] = []
        try:
            value = self.evaluate(parse_text(text), path)
            return self._convert(path, value) if self._convert else value
        except ExpressionError as error:
            if is_unknown(text):
                return text
            raise self._fail(path, syntax_failure(error)) from None
        except ResolutionError as error:
            raise self._fail(path, error) from None
        except RecursionError:
            raise self._fail(path, over_limit()) from None
        finally:
            self._chain.pop()

    def _fail(self, path: KeyPath, error: ResolutionError) -> ResolutionError:
        error.path = error.path or path
        self.failures.setdefault(path, error)
        return error.with_traceback(None)

    def _expand(self, path: KeyPath, node: Any, depth: int) -> Any:
        expanded = node.copy()
        for key, raw in node.items() if isinstance(node, dict) else enumerate(node):
            kind = type(raw)
            if kind is str:
                if "${" in raw:
                    expanded[key] = self._expand_interpolation((*path, key), raw, depth + 1)
            elif kind is dict or kind is list:
                expanded[key] = self._expand((*path, key), raw, depth + 1)
        return expanded

    def _expand_interpolation(self, path: KeyPath, text: str, depth: int) -> Any:
        if self._convert is None and path not in self.follows and (reference := _reference(text)):
            # Most of upstream's interpolations only copy a number or a short name.
            found: Any = self.tree
            for name in reference[1]:
                found = found.get(name, ABSENT) if type(found) is dict else ABSENT
            is_name = type(found) is str and len(found) < _CHARACTERS_A_STEP and "${" not in found and found != MISSING
            if is_name or type(found) in _PLAIN:
                self.follows[path], self._values[path] = [reference[0]], found
                return found
        if path in self._copying:
            members = self._copying[self._copying.index(path) :]
            error = _cycle(members)
            for member in members:
                self._fail(member, error)
        if path in self.failures:
            return text
        self._copying.append(path)
        try:
            if path not in self._values:
                self._values[path] = self._interpolate(path, text)
            value = self._values[path]
            return value if type(value) in _PLAIN else self.plain(value, depth)
        except ResolutionError as error:
            self._fail(path, error)
            return text
        finally:
            self._copying.pop()

    def _visit(self, tree: Any, path: KeyPath) -> Any:
        from omegaconf.errors import InterpolationResolutionError
        from omegaconf.grammar_visitor import GrammarVisitor

        def charged(value: Any) -> Any:
            self._text(value)
            return value

        visitor = GrammarVisitor(
            lambda key, memo: charged(self.look_up(key, path)),
            lambda name, args, args_str: charged(self._functions(self, path, name, args)),
            None,
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return visitor.visit(tree)
        except (InterpolationResolutionError, ValueError, AssertionError):
            raise ResolutionError(INTERPOLATION_KEY, "builds a key or a name from a value that is not text") from None

    def _text(self, value: Any) -> str:
        text = str(value)
        self._spend(len(text) // _CHARACTERS_A_STEP)
        return text

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise over_limit()
