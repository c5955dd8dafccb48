"""A digest of what a file's code says, whatever its comments, docstrings and layout, and whichever Python parsed it."""

import ast
from hashlib import sha256
from typing import Any

from verlc.upstream.extract.package import defined_name, unconditional


def syntax_digest(tree: ast.AST) -> str:
    words: list[str] = []
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            words.append(ascii(node.value))
        elif isinstance(node, ast.AST):
            # Newer Pythons add fields, which older code leaves empty.
            fields = [(name, value) for name, value in ast.iter_fields(node) if value is not None and value != []]
            words.append(" ".join([type(node).__name__, *(name for name, _ in fields)]))
            pending += [_joined(node) if isinstance(node, ast.JoinedStr) else value for _, value in fields]
        elif isinstance(node, list):
            items = [item for item in node if not _is_docstring(item)]
            words.append(f"[{len(items)}")
            pending += items
        else:
            words.append(ascii(node))
    return sha256("\n".join(words).encode()).hexdigest()[:12]


def definitions(tree: ast.Module | ast.ClassDef, owner: str = "") -> dict[str, ast.stmt]:
    """The functions, classes and constants of a file, and those of its classes, by names such as `Trainer.fit`."""
    found: dict[str, ast.stmt] = {}
    for node in unconditional(tree.body):
        # In a class, a name with an annotation is a dataclass's field.
        if (name := defined_name(node)) and not (owner and isinstance(node, ast.AnnAssign)):
            found[owner + name] = node
            found |= definitions(node, f"{owner}{name}.") if isinstance(node, ast.ClassDef) else {}
    return found


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _joined(text: ast.JoinedStr) -> list[ast.expr]:
    """An f-string's expressions. Pythons split the text between them differently."""
    return [part for part in text.values if not isinstance(part, ast.Constant)]
