"""Python's statements."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from verlc.frontend.embedded.python.expressions import Evaluator
from verlc.frontend.embedded.python.objects import (
    NOT_IMITATED,
    Break,
    Class,
    Continue,
    Function,
    Instance,
    Raised,
    Return,
    Unknown,
    has_unknown_length,
)
from verlc.frontend.embedded.python.scope import Scope

MAX_ROUNDS = 100


class Executor(Evaluator):
    shared: frozenset[str] = frozenset()
    """The names that are declared `global` or `nonlocal`."""

    def run(self, block: Iterable[ast.stmt]) -> None:
        for statement in block:
            self.shell.budget.spend()
            self.shell.evaluation.commands += 1
            self.node = statement
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:  # noqa: C901 (one case for each kind of node)
        match node:
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                is_shown = isinstance(value, ast.Call) and getattr(value.func, "id", "") == "print"
                with self.testing(matters=not is_shown):
                    self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value))
            case ast.AugAssign():
                self._augment(node)
            case ast.If(test, body, otherwise):
                with self.testing(matters=self.file.matters(node), expected=self._way_on(node)):
                    holds = self.test(test)
                self.run(body if holds else otherwise)
            case ast.For() | ast.AsyncFor():
                self._for(node)
            case ast.While():
                self._while(node)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    result = self.evaluate(item.context_expr)
                    if item.optional_vars:
                        self.assign(item.optional_vars, Unknown("value") if isinstance(result, list) else result)
                self.run(body)
            case ast.Try():
                self._try(node)
            case ast.Match():
                self._match(node)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self.names[name] = Function(node, self)
            case ast.ClassDef(name):
                self.names[name] = self._class(node)
            case ast.Import(aliases):
                for alias in aliases:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.names[alias.asname or module] = Unknown(module, is_named=True, is_imported=True)
            case ast.ImportFrom():
                self._import_from(node)
            case ast.Global(names) | ast.Nonlocal(names):
                self.shared = self.shared.union(names)
            case ast.Delete([ast.Subscript(holder, key)]):
                self.call(self.attribute(self.evaluate(holder), "pop"), [self.evaluate(key)])
            case ast.Return(result_node):
                raise Return(result_node and self.evaluate(result_node))
            case ast.Raise(error):
                # `SystemExit(main())` exits by itself.
                if isinstance(error, ast.Call) and getattr(error.func, "id", "") == "SystemExit":
                    self.evaluate(error)
                raise Raised
            case ast.Break():
                raise Break
            case ast.Continue():
                raise Continue

    def _import_from(self, node: ast.ImportFrom) -> None:
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        for alias in node.names:
            if alias.name != "*":
                self.names[alias.asname or alias.name] = Unknown(prefix + alias.name, is_named=True, is_imported=True)
            elif isinstance(module := self.imported(Unknown(prefix[:-1], is_imported=True)), Instance):
                self.names.update({name: value for name, value in module.attributes.items() if name[0] != "_"})

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                scope: Scope = self
                while name in self.shared and scope.parent and (scope is self or name not in scope.names):
                    scope = scope.parent
                is_anonymous = isinstance(value, Unknown) and not value.is_named
                scope.names[name] = replace(value, name=name, is_named=True) if is_anonymous else value
            case ast.Tuple(parts) | ast.List(parts):
                self._unpack(parts, value)
            case ast.Attribute(holder_node, name):
                holder = self.evaluate(holder_node)
                if isinstance(holder, Instance):
                    holder.attributes[name] = value
                elif isinstance(holder, Unknown) and (holder.name, name) == ("sys", "argv"):
                    self.program.system[name] = self.items(value)
            case ast.Subscript(holder_node, key_node):
                holder, key = self.evaluate(holder_node), self.evaluate(key_node)
                try:
                    holder[key] = self.items(value) if isinstance(key, slice) else value
                except NOT_IMITATED:
                    if isinstance(holder, list):
                        holder.append(Unknown("items", is_many=True))

    def _unpack(self, targets: Sequence[ast.expr], value: Any) -> None:
        items, count = self.items(value), len(targets)
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and len(items) >= count - 1 and not has_unknown_length(items):
            end = len(items) - (count - star - 1)
            items = [*items[:star], items[star:end], *items[end:]]
        elif len(items) != count or (has_unknown_length(items) and not isinstance(value, tuple)):
            items = [Unknown("value") for _ in targets]
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _augment(self, node: ast.AugAssign) -> None:
        old, value = self.evaluate(node.target), self.evaluate(node.value)
        if isinstance(old, list) and isinstance(node.op, ast.Add):
            old.extend(self.items(value))
            self.shell.budget.check_items(len(old))
            return
        try:
            self.assign(node.target, self.combined(old, node.op, value))
        except NOT_IMITATED:
            self.assign(node.target, Unknown("value"))

    def _way_on(self, node: ast.If) -> bool | None:
        """The outcome that does not end the program, if only one does."""
        body, otherwise = (self._gives_up(block) for block in (node.body, node.orelse))
        return None if body == otherwise else otherwise

    def _gives_up(self, block: Sequence[ast.stmt]) -> bool:
        match block:
            case [*_, ast.Expr(ast.Call(ast.Attribute(attr="exit" | "error" | "_exit") | ast.Name("exit" | "quit")))]:
                pass
            case [*_, ast.Raise() | ast.Continue() | ast.Return(None | ast.Constant(None | int()))]:
                pass
            case _:
                return False
        return not any(map(self.file.leads_to_a_launch, block))

    def _round(self, body: Sequence[ast.stmt]) -> bool:
        """Whether the loop goes on."""
        try:
            self.run(body)
        except Break:
            return False
        except Continue:
            pass
        return True

    def _for(self, loop: ast.For | ast.AsyncFor) -> None:
        evaluation, items = self.shell.evaluation, self.items(self.evaluate(loop.iter))
        # A loop that only polls or retries needs no second round, and may have ended well.
        is_waiting = isinstance(loop.target, ast.Name) and loop.target.id == "_" and not self.file.matters(loop)
        for item in items:
            guesses = evaluation.guesses
            self.assign(loop.target, item)
            if not self._round(loop.body) or (
                evaluation.guesses > guesses and (is_waiting or self._gives_up(loop.orelse))
            ):
                return
        self.run(loop.orelse)

    def _while(self, loop: ast.While) -> None:
        """A loop that depends on an unknown, or launches, runs once."""
        evaluation = self.shell.evaluation
        at_start = evaluation.guesses, evaluation.external_commands
        for _ in range(MAX_ROUNDS):
            with self.testing(matters=False, expected=self.file.leads_to_a_launch(loop)):
                holds = self.test(loop.test)
            if (
                not holds
                or not self._round(loop.body)
                or at_start != (evaluation.guesses, evaluation.external_commands)
            ):
                return

    def _try(self, node: ast.Try) -> None:
        try:
            self.run(node.body)
        except Raised as raised:
            if raised.exits or not node.handlers:
                raise
            self.run(node.handlers[0].body)
        else:
            self.run(node.orelse)
        finally:
            self.run(node.finalbody)

    def _match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)
        for case in node.cases:
            with self.testing(matters=self.file.matters(node)):
                fits = self._fits(subject, case.pattern) and (case.guard is None or self.test(case.guard))
            if fits:
                self.run(case.body)
                return

    def _fits(self, subject: Any, pattern: ast.pattern) -> bool:
        match pattern:
            case ast.MatchValue(value):
                return self.equal(subject, self.evaluate(value))
            case ast.MatchOr(patterns):
                return any(self._fits(subject, each) for each in patterns)
            case ast.MatchAs(None, name):
                self.names[name or "_"] = subject
                return True
        return self.guess()

    def _class(self, node: ast.ClassDef) -> Any:
        bases = list(map(self.evaluate, node.bases))
        if any("Enum" in getattr(base, "name", "") for base in bases):
            return Unknown(node.name)
        body = type(self)(self.program, self.file, {}, self)
        body.run(node.body)
        made = Class(node.name, {}, [])
        for base in (base for base in reversed(bases) if isinstance(base, Class)):
            made.members |= base.members
            made.fields += base.fields
        # A method sees the names around its class, and not those in it.
        made.members |= {
            name: replace(it, scope=self) if isinstance(it, Function) and it.scope is body else it
            for name, it in body.names.items()
        }
        annotated = (line.target for line in node.body if isinstance(line, ast.AnnAssign))
        made.fields = list(
            dict.fromkeys([*made.fields, *(name.id for name in annotated if isinstance(name, ast.Name))])
        )
        return made
