"""Command-line options, as argparse, click and typer declare them. An option that is not given has its default."""

import argparse
import ast
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from verlc.frontend.embedded.located import Located, aligned
from verlc.frontend.embedded.python.objects import Deferred, Function, Instance, Native, Raised, Unknown, is_known
from verlc.frontend.embedded.python.scope import Scope
from verlc.frontend.shell.decisions import Question

_ACTIONS = ("store", "store_true", "store_false", "store_const", "append", "extend", "count")
_ONLY_PRINTS = r"dry|print|show|preview"
_NOT_GIVEN: Any = object()


class _Silent(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class Parser(Instance):
    """argparse's own parser splits the words. It is never given a function or a value of the program's."""

    def __init__(self, *_: Any, **settings: Any) -> None:
        parents = [parent for parent in settings.get("parents", ()) if isinstance(parent, Parser)]
        self.options: list[tuple[list[str], dict[str, Any]]] = [each for parent in parents for each in parent.options]
        self.defaults: dict[str, Any] = {}
        self.subcommands: dict[str, Parser] = {}
        self.subcommand_name: Any = None
        methods: dict[str, Callable[..., Any]] = {
            "add_argument": lambda _, *names, **option: self.options.append((list(map(str, names)), option)),
            "add_argument_group": lambda *_, **__: self,
            "add_mutually_exclusive_group": lambda *_, **__: self,
            "add_subparsers": self._add_subparsers,
            "add_parser": lambda _, name, **settings: self.subcommands.setdefault(str(name), Parser(**settings)),
            "set_defaults": lambda _, **defaults: self.defaults.update(defaults),
            "parse_args": lambda scope, args=None: self._parse(scope, args)[0],
            "parse_known_args": lambda scope, args=None: self._parse(scope, args),
            "error": _refuse,
        }
        super().__init__({name: Native(method) for name, method in methods.items()})

    def _add_subparsers(self, _: Scope, **settings: Any) -> "Parser":
        self.subcommand_name = settings.get("dest")
        return self

    def _parse(self, scope: Scope, given: Any) -> tuple[Instance, list[Any]]:
        words = scope.items(scope.program.system["argv"])[1:] if given is None else scope.items(given)
        if isinstance(given, Unknown):
            words = []
        values, rest = self._values(scope, [scope.text(word) for word in words])
        return Instance(values), rest

    def _values(self, scope: Scope, words: list[Located]) -> tuple[dict[str, Any], list[Any]]:
        inner: dict[str, Any] = {}
        extra: list[Any] = []
        if self.subcommands:
            at = next((at for at, word in enumerate(words) if word in self.subcommands), len(words))
            with scope.testing(matters=True):
                name = words[at] if at < len(words) else scope.choose("the subcommand", list(self.subcommands))
            inner, extra = self.subcommands[name]._values(scope, words[at + 1 :])
            inner, words = {self.subcommand_name: name} | inner, words[:at]
        parser = _Silent(add_help=False, conflict_handler="resolve")
        declared: dict[str, tuple[list[str], dict[str, Any]]] = {}
        for names, option in self.options:
            with suppress(ValueError, TypeError, IndexError):
                declared.setdefault(parser.add_argument(*names, **_for_argparse(names, option)).dest, (names, option))
        found, rest = parser.parse_known_args(words)
        values = dict(self.defaults)
        for name, (names, option) in declared.items():
            value = getattr(found, name, None)
            if value is None or value == []:
                option = option | ({"default": self.defaults[name]} if name in self.defaults else {})
                values[name] = _default(scope, names[-1] if names[-1].startswith("--") else names[0], name, option)
            else:
                values[name] = _converted(scope, _placed(value, words), option)
        return values | inner, [*rest, *extra]


def _refuse(*_: Any) -> NoReturn:
    raise Raised(2, exits=True)


def _for_argparse(names: list[str], option: dict[str, Any]) -> dict[str, Any]:
    """Nothing is required, since the caller may give what is missing."""
    settings: dict[str, Any] = {
        key: option[key] for key in ("dest", "nargs", "const") if key in option and is_known(option[key])
    }
    action, count = option.get("action"), option.get("nargs")
    if isinstance(count, Unknown):
        settings["nargs"] = argparse.REMAINDER
    if _is_switch(option) and action not in _ACTIONS:
        settings["action"] = argparse.BooleanOptionalAction
    elif action in _ACTIONS:
        settings["action"] = str(action)
    if not names[0].startswith("-") and not isinstance(count, Unknown):
        settings["nargs"] = "?" if count in (None, "?") else "*"
    return settings | {"default": None}


def _is_switch(option: dict[str, Any]) -> bool:
    action = option.get("action")
    return action in ("store_true", "store_false") or getattr(action, "name", "").endswith("BooleanOptionalAction")


def _placed(value: Any, words: list[Located]) -> Any:
    """argparse cuts `--name=value` with no regard for places."""
    if isinstance(value, list):
        return [_placed(item, words) for item in value]
    if type(value) is not str:
        return value
    word = next((word for word in words if word.endswith(f"={value}")), Located())
    return aligned(value, word[len(word) - len(value) :])


def _converted(scope: Scope, value: Any, option: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_converted(scope, item, option) for item in value]
    return scope.call(option["type"], [value]) if isinstance(value, str) and option.get("type") else value


def _default(scope: Scope, flag: str, name: str, option: dict[str, Any]) -> Any:
    default, count = option.get("default"), option.get("nargs")
    is_needed = option.get("required") is True or not (flag.startswith("-") or count is not None)
    choices = option.get("choices")
    choices = scope.items(choices) if is_known(choices) and choices and count is None else []
    if _is_switch(option):
        return switch(scope, flag, option.get("default", option.get("action") == "store_false"))
    if choices and (is_needed or default in choices) and isinstance(choices[0], str):
        ordered = sorted(choices, key=lambda choice: choice != default)
        return Deferred(lambda: scope.choose(flag, ordered))
    if default is not None:
        return _converted(scope, default, option) if isinstance(default, str) else default
    if not flag.startswith("-") and count not in (None, "?", "+"):
        return []
    return Unknown(name, is_likely_true=is_needed, is_named=True)


def switch(scope: Scope, flag: str, default: Any) -> Any:
    if not isinstance(default, bool):
        return Unknown(flag.strip("-"), is_likely_true=False, is_named=True)

    def value() -> bool:
        outcomes = f"`{flag}` is off", f"`{flag}` is on"
        with scope.testing(matters=not scope.shell.evaluation.branches and not re.search(_ONLY_PRINTS, flag)):
            return scope.ask(Question("holds", flag), outcomes, default)

    return Deferred(value)


def typer_option(_: Scope, default: Any = _NOT_GIVEN, *__: Any, **___: Any) -> Any:
    return Unknown("option") if default in (_NOT_GIVEN, ...) else default


def as_option(scope: Scope, name: str, default: Any) -> Any:
    """A parameter that a tool turns into an option. One whose default is None is the caller's to give."""
    return switch(scope, name, default) if default is None or isinstance(default, bool) else default


def click_defaults(function: Function, scope: Scope) -> dict[str, Any]:
    """By parameter, from the decorators `@click.option(...)`."""
    defaults = {}
    for decorator in getattr(function.node, "decorator_list", ()):
        match decorator:
            case ast.Call(ast.Attribute(attr="option"), [*names], keywords) if names:
                flags = [str(scope.evaluate(name)).partition("/")[0] for name in names]
                name = next((flag for flag in flags if not flag.startswith("-")), max(flags, key=len))
                given = {keyword.arg: keyword.value for keyword in keywords}
                default = (
                    scope.evaluate(given["default"]) if "default" in given else False if "is_flag" in given else None
                )
                defaults[name.lstrip("-").replace("-", "_")] = as_option(scope, name, default)
    return defaults
