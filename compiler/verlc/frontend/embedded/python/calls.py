"""Calls, attributes and imports of the project's own modules."""

import ast
import os.path
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from verlc.core.source import Source
from verlc.frontend.embedded.located import of_source
from verlc.frontend.embedded.python import library, options, processes, strings
from verlc.frontend.embedded.python.objects import (
    NOT_IMITATED,
    Class,
    Deferred,
    Function,
    Instance,
    Native,
    Raised,
    Return,
    Unknown,
)
from verlc.frontend.embedded.python.scope import Program
from verlc.frontend.embedded.python.source import PythonFile, parsed
from verlc.frontend.embedded.python.statements import Executor
from verlc.frontend.shell import scripts

MAX_CALL_DEPTH = 10
_RUNS_ELSEWHERE = ("remote", "local", "spawn", "aio", "callback")
"""How Modal, Ray and click call a decorated function."""
_UNSURE = ("exists", "isfile", "isdir", "is_file", "is_dir", "get", "match", "search", "startswith", "endswith")


class Interpreter(Executor):
    @classmethod
    def of_module(cls, program: Program, file: PythonFile, name: str) -> "Interpreter":
        path = os.path.normpath(PurePosixPath(program.shell.evaluation.script.directory, file.name))
        return cls(program, file, {"__name__": name, "__file__": path}, None)

    def call(self, callee: Any, arguments: Sequence[Any] = (), keywords: dict[str, Any] | None = None) -> Any:
        keywords = keywords or {}
        if isinstance(callee, Function):
            return self._call_function(callee, [*callee.bound, *arguments], keywords)
        if isinstance(callee, Class):
            return self._create(callee, arguments, keywords)
        name = getattr(callee, "name", "value")
        function = callee.function if isinstance(callee, Native) else None
        if isinstance(callee, Unknown) and not (
            function := library.FUNCTIONS.get(name) if callee.is_imported else None
        ):
            processes.call_unknown(self, callee, arguments, keywords)
        try:
            if function:
                return function(self, *arguments, **{key: value for key, value in keywords.items() if key != "**"})
        except NOT_IMITATED:
            pass
        last = name.rpartition(".")[2]
        key = arguments[0] if last == "get" and arguments and isinstance(arguments[0], str) else None
        if key and key.isidentifier():
            return Unknown(str(key), is_likely_true=any(arguments[1:]), is_named=True)
        return Unknown(last, is_likely_true=last not in _UNSURE)

    def _call_function(self, function: Function, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        program, node, outer = self.program, function.node, function.scope
        if program.depth >= MAX_CALL_DEPTH:
            return Unknown("value")
        assert isinstance(outer, Interpreter)
        if not arguments:
            keywords = options.click_defaults(function, outer) | keywords
        scope = Interpreter(program, outer.file, outer._bound(node.args, arguments, dict(keywords)), outer)
        program.called.add(node)
        program.depth += 1
        try:
            with self.testing(matters=not self.shell.evaluation.branches):
                if isinstance(node, ast.Lambda):
                    return scope.evaluate(node.body)
                scope.run(node.body)
        except Return as result:
            return scope.names.get("yield", result.value)
        finally:
            program.depth -= 1
        return scope.names.get("yield")

    def _bound(self, parameters: ast.arguments, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """A parameter that gets no value, or may get one from `*unknown` or `**unknown`, is unknown."""
        ordered = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
        named = [parameter.arg for parameter in parameters.kwonlyargs]
        defaults = dict(zip(reversed(ordered), reversed(parameters.defaults), strict=False))
        defaults |= {name: node for name, node in zip(named, parameters.kw_defaults, strict=True) if node}
        is_open = "**" in keywords or any(getattr(argument, "is_many", False) for argument in arguments[: len(ordered)])
        names = dict(zip(ordered, arguments, strict=False))
        for name in (*ordered[len(arguments) :], *named):
            has_default = name in defaults and not is_open
            names[name] = (
                keywords.pop(name)
                if name in keywords
                else self.evaluate(defaults[name])
                if has_default
                else Unknown(name)
            )
        if parameters.vararg:
            names[parameters.vararg.arg] = tuple(arguments[len(ordered) :])
        if parameters.kwarg:
            names[parameters.kwarg.arg] = {
                Unknown("key", is_many=True) if key == "**" else key: value for key, value in keywords.items()
            }
        return {
            name: replace(value, name=name, is_named=True, is_many=False)
            if isinstance(value, Unknown) and not value.is_named
            else value
            for name, value in names.items()
        }

    def _create(self, kind: Class, arguments: Sequence[Any], keywords: dict[str, Any]) -> Instance:
        made = Instance({}, kind)
        if "__init__" in kind.members:
            self.call(self.attribute(made, "__init__"), arguments, keywords)
            return made
        defaults = {
            name: Unknown(name, is_named=True) if "**" in keywords else self.attribute(kind, name)
            for name in kind.fields
        }
        made.attributes = defaults | dict(zip(kind.fields, arguments, strict=False)) | keywords
        made.attributes.pop("**", None)
        if "__post_init__" in kind.members:
            self.call(self.attribute(made, "__post_init__"))
        return made

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Unknown):
            member = Unknown(f"{value.name}.{name}"[-120:], is_named=True, is_imported=value.is_imported)
            return self.imported(member) if value.is_imported else member
        if isinstance(value, Function):
            return (
                value
                if name in _RUNS_ELSEWHERE
                else Native(lambda *_, **__: value)
                if name.endswith("options")
                else Unknown(name)
            )
        if isinstance(value, (Instance, Class)):
            return self._member(value, name)
        if isinstance(value, PurePosixPath) and name in ("parent", "parents", "name", "stem", "suffix", "parts"):
            return strings.path_member(self, value, name)
        is_imitated = isinstance(value, (str, list, tuple, dict, PurePosixPath))
        return Native(partial(library.method, value, name)) if is_imitated else Unknown(name)

    def _member(self, value: Instance | Class, name: str) -> Any:
        kind, own = (value.of, value.attributes) if isinstance(value, Instance) else (value, {})
        member = own[name] if name in own else kind.members.get(name, Unknown(name, is_named=True))
        if isinstance(member, Unknown) and member.is_imported:
            return self.imported(member)
        if not isinstance(member, Function) or name in own or member.is_decorated("staticmethod"):
            return member.compute() if isinstance(member, Deferred) else member
        bound = (kind,) if member.is_decorated("classmethod") else (value,) * (value is not kind)
        method = replace(member, bound=bound)
        return self.call(method) if member.is_decorated("property") else method

    def imported(self, value: Unknown) -> Any:
        """What a dotted name stands for. A module of the project's is read when it is first used."""
        name, system = value.name, self.program.system
        if name in ("sys.argv", "os.environ"):
            return system[name.partition(".")[2]]
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package == "verl":
            return library.CONSTANTS.get(name, value)
        holder, _, member = name.rpartition(".")
        if module := self._module(name):
            return module
        module = self._module(holder) if holder.strip(".") else None
        if module is None or (found := module.attributes.get(member)) is None or getattr(found, "name", "") == name:
            return value
        with self.shell.budget:
            return self._member(module, member)

    def _module(self, name: str) -> Instance | None:
        dots = len(name) - len(name.lstrip("."))
        path = name[dots:].replace(".", "/")
        if dots:
            path = str(PurePosixPath(self.shell.evaluation.script.directory, self.file.name, *[".."] * dots, path))
        modules = self.program.modules
        if path not in modules:
            modules[path] = None
            if (file := self._file(f"{path}.py")) and file.tree.body:
                scope = Interpreter.of_module(self.program, file, name)
                modules[path] = Instance(scope.names)
                try:
                    with self.shell.budget, self.testing(matters=False):
                        scope.run(file.tree.body)
                except Raised:
                    pass
        found: Instance | None = modules[path]
        return found

    def _file(self, path: str) -> PythonFile | None:
        source = scripts.find(self.shell, path, self.position)
        if not isinstance(source, Source) or "import torch" in source.text or "@hydra.main" in source.text:
            return None
        try:
            file = parsed(of_source(source))
        except (SyntaxError, ValueError, RecursionError):
            return None
        self.shell.evaluation.analysis.sources[source.name] = source
        return file
