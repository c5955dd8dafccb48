"""One of the user's Python modules as a syntax tree: what its names stand for, and the text that expressions give."""

import ast
import posixpath
from collections.abc import Callable
from pathlib import Path

from verlc.core.source import MAX_FILE_BYTES
from verlc.core.unknown import placeholder
from verlc.upstream.compose.sys_path import SysPath, module_file
from verlc.upstream.extract.package import PARSE_ERRORS, imported_names, parse

_MOST_STEPS = 200
_LONGEST_TEXT = 4096
_ON_PATHS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("os.path.join", "pathlib.Path", "pathlib.PurePath", "joinpath"), posixpath.join),
    **dict.fromkeys(("str", "os.fspath", "as_posix"), str),
    "os.path.dirname": posixpath.dirname,
    "os.path.basename": posixpath.basename,
    "os.path.normpath": posixpath.normpath,
    "with_name": lambda path, name: posixpath.join(posixpath.dirname(path), name),
}
_MAKE_ABSOLUTE = ("os.path.abspath", "os.path.realpath", "resolve", "absolute")

NameMeaning = ast.AST | str
"""A definition or an assigned expression, or the dotted path of what was imported."""


class UnreadableCodeError(Exception):
    """The message continues a sentence that starts with the module's name."""


class UserModule:
    """Scopes are not told apart: a name that is bound in several ways has no one meaning."""

    def __init__(self, file: Path, name: str, sys_path: SysPath) -> None:
        self.file, self.name, self.sys_path = file, name, sys_path
        self.text, self.tree = _parse(file)
        self.bindings: dict[str, list[NameMeaning]] = {}
        self._steps = 0
        for statement in self.tree.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                self.bindings.pop(statement.name, None)
            self._bind(statement)

    def meanings(self, expression: ast.AST) -> list[NameMeaning]:
        """What a name, or an attribute of an imported name, may stand for."""
        if isinstance(expression, ast.Name):
            starred = (str(path).replace("*", expression.id) for path in self.bindings.get("*", ()))
            return self.bindings.get(expression.id) or list(starred)
        if isinstance(expression, ast.Attribute):
            return [f"{owner}.{expression.attr}" for owner in self.meanings(expression.value) if isinstance(owner, str)]
        return []

    def imported_name(self, expression: ast.AST) -> str:
        """`hydra.main`, under whatever alias; empty for anything that is not imported."""
        meanings = self.meanings(expression)
        return meanings[0] if len(meanings) == 1 and isinstance(meanings[0], str) else ""

    def assigned(self, expression: ast.AST) -> ast.AST:
        """The expression that a name was given, or else the expression itself."""
        meanings = self.meanings(expression)
        return meanings[0] if len(meanings) == 1 and isinstance(meanings[0], ast.expr) else expression

    def text_of(self, expression: ast.AST) -> str | None:
        """The text or path that an expression gives, or None for Python's None."""
        self._steps = 0
        expression = self.assigned(expression)
        if isinstance(expression, ast.Constant) and expression.value is None:
            return None
        try:
            return self._text(expression)
        except (ValueError, TypeError, IndexError):
            raise UnreadableCodeError("works out the name or folder of its config as it runs") from None

    def _text(self, node: ast.AST) -> str:
        self._steps += 1
        if self._steps > _MOST_STEPS or len(text := self._evaluate(node)) > _LONGEST_TEXT:
            raise ValueError(node)
        return text

    def _evaluate(self, node: ast.AST) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name("__file__"):
                return str(self.file)
            case ast.JoinedStr(parts):
                return "".join(map(self._text, parts))
            case ast.FormattedValue(value, -1, None):
                return self._text(value)
            case ast.BinOp(left, ast.Add(), right):
                return self._text(left) + self._text(right)
            case ast.BinOp(left, ast.Div(), right):
                return posixpath.join(self._text(left), self._text(right))
            case ast.Attribute(owner, "parent"):
                return posixpath.dirname(self._text(owner))
            case ast.Attribute(owner, "stem"):
                return Path(self._text(owner)).stem
            case ast.Subscript(ast.Attribute(owner, "parents"), ast.Constant(int(index))):
                return str(Path(self._text(owner)).parents[index])
            case ast.Attribute(owner, "__file__"):
                return self._file_of(self.imported_name(owner))
            case ast.Subscript(ast.Attribute(owner, "__path__"), ast.Constant(0)):
                return posixpath.dirname(self._file_of(self.imported_name(owner)))
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
        if (given := self.assigned(node)) is not node:
            return self._text(given)
        return self._imported_text(self.imported_name(node))

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> str:
        name = "str" if getattr(function, "id", "") == "str" else self.imported_name(function)
        if isinstance(function, ast.Attribute) and name not in (*_ON_PATHS, *_MAKE_ABSOLUTE):
            name, arguments = function.attr, [function.value, *arguments]
        texts = [self._text(argument) for argument in arguments]
        if name in _MAKE_ABSOLUTE and texts[0].startswith("/"):
            return posixpath.normpath(texts[0])
        if name not in _ON_PATHS:
            raise ValueError(name)
        return _ON_PATHS[name](*texts)

    def _file_of(self, module: str) -> str:
        if file := module_file(self.sys_path, module):
            return str(file)
        if module.partition(".")[0] != "verl":
            raise ValueError(module)
        # Wherever verl is installed, its config folders are known by how their paths end.
        ending = ".py" if "main" in module else "/__init__.py"
        return f"/{placeholder('verl')}/{module.replace('.', '/')}{ending}"

    def _imported_text(self, path: str) -> str:
        origin, _, name = path.rpartition(".")
        if not (file := module_file(self.sys_path, origin)):
            raise ValueError(path)
        other = UserModule(file, origin, self.sys_path)
        other._steps = self._steps = self._steps + _MOST_STEPS // 8
        return other._text(ast.Name(name))

    def _bind(self, statement: ast.stmt) -> None:
        values: dict[ast.AST, ast.AST] = {}
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Load):
                    self._add(node.id, values.get(node, statement))
            elif isinstance(node, ast.Assign):
                values.update(dict.fromkeys(node.targets, node.value))
            elif isinstance(node, ast.AnnAssign) and node.value:
                values[node.target] = node.value
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self._add(node.name, node)
            elif isinstance(node, ast.arg):
                self._add(node.arg, node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name, path in imported_names(node, self.name, self.file.name in ("__init__.py", "__main__.py")):
                    self._add(name, path)

    def _add(self, name: str, binding: NameMeaning) -> None:
        if binding not in (bindings := self.bindings.setdefault(name, [])):
            bindings.append(binding)


def _parse(file: Path) -> tuple[str, ast.Module]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UnreadableCodeError(f"needs `{file.name}`, which is larger than {MAX_FILE_BYTES >> 20} MiB")
        return content.decode("utf-8", "replace"), parse(content)
    except OSError as error:
        raise UnreadableCodeError(f"needs `{file.name}`, which cannot be read ({error.strerror})") from None
    except PARSE_ERRORS as error:
        line = f" at line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise UnreadableCodeError(f"needs `{file.name}`, which this Python cannot parse{line}") from None
