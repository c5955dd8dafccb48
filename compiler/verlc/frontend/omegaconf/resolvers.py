"""The `${name:...}` functions of OmegaConf and Hydra. They see the launch's environment, never this process's."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from verlc.core.source import Source
from verlc.core.suggest import closest
from verlc.core.trees import ABSENT, MISSING
from verlc.core.unknown import PLACEHOLDER, Unknowns, is_unknown
from verlc.frontend.launch import Launch
from verlc.frontend.omegaconf.expressions import parse_element
from verlc.frontend.omegaconf.interpolate import (
    INTERPOLATION_RESOLVER,
    Container,
    Interpolator,
    KeyPath,
    ResolutionError,
)


class Resolvers:
    def __init__(
        self, launch: Launch, unknowns: Unknowns, is_registered: Callable[[str], bool], *, hydra: bool
    ) -> None:
        self.assumed: dict[KeyPath, list[str]] = {}
        """The variables that were taken to be unset, by the value that reads them."""
        self._launch, self._unknowns, self._is_registered = launch, unknowns, is_registered
        self._functions: dict[str, tuple[Callable[..., Any], int]] = {
            "oc.select": (_select, 2),
            "oc.env": (self._env, 2),
            "oc.decode": (_decode, 1),
            "oc.create": (_create, 1),
            "oc.deprecated": (_deprecated, 2),
            "oc.dict.keys": (_keys, 1),
            "oc.dict.values": (_values, 1),
        }
        if hydra:
            self._functions |= {"now": (self._now, 1), "hydra": (self._hydra, 1), "python_version": (self._python, 1)}

    def __call__(self, scope: Interpolator, path: KeyPath, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == "oc.select" and len(arguments) == 2 and type(key := arguments[0]) is str and not is_unknown(key):
            return _select(scope, path, *arguments)  # Nearly every call in upstream's defaults.
        if name not in self._functions:
            if unknown := PLACEHOLDER.search(name):
                return unknown[0]
            if self._is_registered(name):
                return self._left_to_hydra(name, ",".join(map(str, arguments)))
            raise self._no_such_resolver(name, arguments)
        function, most = self._functions[name]
        if len(arguments) > most or not (arguments or name == "python_version"):
            count = "one argument" if most == 1 else "one or two arguments"
            message = f"gives `{name}` {len(arguments)} arguments, and it takes {count}"
            raise ResolutionError(INTERPOLATION_RESOLVER, message, "quote an argument that holds a comma")
        if arguments and not isinstance(arguments[0], str) and name not in ("oc.decode", "oc.create"):
            raise _wrong_input(name, "text")
        if arguments and isinstance(arguments[0], str) and is_unknown(arguments[0]):
            return arguments[0]
        return function(scope, path, *arguments)

    def _no_such_resolver(self, name: str, arguments: tuple[Any, ...]) -> ResolutionError:
        guess = closest(name, self._functions) or closest(f"oc.{name}", self._functions)
        guess = f"oc.{name}" if f"oc.{name}" in self._functions else guess
        if arguments and str(arguments[0]).startswith("-"):
            remedy = "this is shell syntax that the shell did not expand; put it in double quotes, not single"
        else:
            remedy = f"did you mean `{guess}`?" if guess else "work the value out in the script, and pass the result"
        return ResolutionError(INTERPOLATION_RESOLVER, f"calls `{name}`, a resolver that upstream lacks", remedy)

    def _env(self, scope: Interpolator, path: KeyPath, name: str, default: Any = ABSENT) -> str | None:
        environment = self._launch.environment
        if name in environment.variables:
            return environment.variables[name]
        if default is not ABSENT:
            if not environment.complete:
                self.assumed.setdefault(path, []).append(name)
            return None if default is None else str(default)
        if environment.complete or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            message = f"reads the variable `{name}`, which is not set"
            remedy = f"export it, or give a default: `${{oc.env:{name},DEFAULT}}`"
            raise ResolutionError(INTERPOLATION_RESOLVER, message, remedy, [name])
        return self._unknowns.add(name, f"${{{name}}}")

    def _now(self, scope: Interpolator, path: KeyPath, pattern: str) -> str:
        return self._unknowns.add("now", f"$(date {shlex.quote(f'+{pattern}')})")

    def _hydra(self, scope: Interpolator, path: KeyPath, key: str) -> str:
        return self._launch.directory if key == "runtime.cwd" else self._left_to_hydra("hydra", key)

    def _python(self, scope: Interpolator, path: KeyPath, level: str = "minor") -> str:
        return self._left_to_hydra("python_version", level)

    def _left_to_hydra(self, name: str, argument: str) -> str:
        escaped = re.sub(r'[$`"\\]', r"\\\g<0>", f"${{{name}:{argument}}}")
        return self._unknowns.add(f"{name}_{argument}"[:60], escaped)


def _wrong_input(name: str, wanted: str) -> ResolutionError:
    return ResolutionError(INTERPOLATION_RESOLVER, f"gives `{name}` something other than {wanted}")


def _select(scope: Interpolator, path: KeyPath, key: str, default: Any = None) -> Any:
    found = scope.select(key, path)
    return default if found is ABSENT or found == MISSING else found


def _deprecated(scope: Interpolator, path: KeyPath, key: str, message: str = "") -> Any:
    return scope.look_up(key, path)


def _decode(scope: Interpolator, path: KeyPath, text: Any) -> Any:
    if text is not None and not isinstance(text, str):
        raise _wrong_input("oc.decode", "text or null")
    return None if text is None else scope.evaluate(parse_element(text), path)


def _create(scope: Interpolator, path: KeyPath, content: Any) -> Any:
    if isinstance(content, str):
        from verlc.frontend.yaml import YamlError, read_yaml  # The YAML parser is slow to load.

        try:
            content = read_yaml(Source("oc.create", content)).data
        except YamlError:
            raise _wrong_input("oc.create", "valid YAML") from None
        content = {content: None} if isinstance(content, str) else {} if content is None else content
    if isinstance(content, dict | list):
        return Container(path, scope.plain(content))
    if content is None or isinstance(content, Container):
        return content
    raise _wrong_input("oc.create", "a list or a map")


def _map_at(scope: Interpolator, path: KeyPath, key: str) -> Container:
    found = scope.select(key, path)
    if not (isinstance(found, Container) and isinstance(found.node, dict)):
        raise _wrong_input("oc.dict", "the key of a map")
    return found


def _keys(scope: Interpolator, path: KeyPath, key: str) -> Container:
    return Container(path, list(_map_at(scope, path, key).node))


def _values(scope: Interpolator, path: KeyPath, key: str) -> Container:
    # The list is one level deeper than the value that it replaces.
    start = f".{key}" if key.startswith(".") else key
    return Container(path, [f"${{{start}.{name}}}" for name in _map_at(scope, path, key).node])
