"""What Python files import, found without running them."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from verlc.core.errors import VerlcError
from verlc.upstream.extract.package import PARSE_ERRORS, parse


def module_files(module: str, roots: Sequence[Path]) -> dict[str, Path]:
    """Those under `roots` that importing it would run, by their path from the root."""
    parts = module.split(".")
    if not all(parts) or parts[0] in sys.stdlib_module_names:
        return {}
    stems = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    names = [name for stem in stems for name in (f"{stem}.py", f"{stem}/__init__.py")]
    return {name: root / name for root in reversed(roots) for name in names if (root / name).is_file()}


def with_local_imports(start: Mapping[str, Path], roots: Sequence[Path]) -> dict[str, Path]:
    found, waiting = dict(start), list(start)
    while waiting:
        name = waiting.pop()
        for module in _imported(found[name], name):
            new = {other: path for other, path in module_files(module, roots).items() if other not in found}
            found |= new
            waiting += new
    return found


def outside_imports(root: Path) -> list[str]:
    """The top-level modules that the code under `root` expects to be installed."""
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*.py") if path.is_file()}
    own = {name.partition("/")[0].removesuffix(".py") for name in files}
    tops = {module.partition(".")[0] for name, path in files.items() for module in _imported(path, name)}
    return sorted(tops - own - sys.stdlib_module_names - {""})


def _imported(path: Path, name: str) -> Iterator[str]:
    try:
        tree = parse(path.read_bytes())
    except PARSE_ERRORS as error:
        raise VerlcError(f"{path} is not valid Python: {error}", "fix it") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] if node.level else []
            yield from (".".join([*package, *filter(None, [node.module]), alias.name]) for alias in node.names)
