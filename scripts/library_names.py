"""Record which versions of a library have each name that upstream imports from it.

Run `python scripts/library_names.py WHEELS TREE...`. WHEELS is a folder of wheels, from `pip download --no-deps`.
Each TREE holds a release's `verl/`. The result is `profiles/library_names.json`. It also prints each import that some
version breaks, which may need a `limits` entry.
"""

import ast
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

from verlc.core.files import write_text

RESULT = Path(__file__).parents[1] / "profiles/library_names.json"
_PACKAGES = {"megatron_core": "megatron.core"}


def uses(node: ast.AST, imported: dict[str, str], guard: str = "") -> Iterator[tuple[str, str]]:
    """Each `MODULE:`, `MODULE:NAME` and `MODULE:NAME(KEYWORD)`, with what may keep it from running."""
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield f"{node.module}:", guard
        for alias in node.names:
            imported[alias.asname or alias.name] = name = f"{node.module}:{alias.name}"
            yield name, guard
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in imported:
        yield from ((f"{imported[node.func.id]}({each.arg})", guard) for each in node.keywords if each.arg)
    elif isinstance(node, ast.Try | ast.If | ast.FunctionDef | ast.AsyncFunctionDef):
        guard += f" {getattr(node, 'name', type(node).__name__.lower())}"
    for child in ast.iter_child_nodes(node):
        yield from uses(child, imported, guard)


class Wheel:
    def __init__(self, path: Path) -> None:
        self.archive = ZipFile(path)
        self.version = path.name.split("-")[1]
        files = (name for name in self.archive.namelist() if name.endswith(".py"))
        self.modules = {re.sub(r"(/__init__)?\.py$", "", name).replace("/", "."): name for name in files}
        self.packages = {module.rpartition(".")[0] for module in self.modules}

    def has(self, use: str) -> bool:
        """It errs towards yes: a mention is enough, and a module that makes its names as it runs has them all."""
        module, name, *keyword = re.split(r"[:(]", use.rstrip(")"))
        if (whole := f"{module}.{name}".rstrip(".")) in self.modules or whole in self.packages:
            return True
        if module not in self.modules:
            return False
        code = self.archive.read(self.modules[module]).decode()
        if keyword and (signature := re.search(rf"(?ms)^def {name}\((.*?)\)( ->[^:]*)?:$", code)):
            return bool(re.search(rf"\*\*|\b{keyword[0]}\b", signature[1]))
        return any(text in code for text in (name, "import *", "def __getattr__(name"))


def main(wheels: str, *trees: str) -> None:
    places = defaultdict(list)
    for tree in map(Path, trees):
        for file in sorted(tree.glob("verl/**/*.py")):
            for use, guard in uses(ast.parse(file.read_bytes()), {}):
                places[use].append((tree.name, f"{file.relative_to(tree)}{guard}"))
    table = {}
    for library in sorted({path.name.split("-")[0] for path in Path(wheels).glob("*.whl")}):
        found = map(Wheel, Path(wheels).glob(f"{library}-*.whl"))
        ordered = sorted(found, key=lambda wheel: [*map(int, re.findall(r"\d+", wheel.version))])
        names: dict[str, list[str]] = {}
        for use in sorted(use for use in places if re.match(rf"{_PACKAGES.get(library, library)}[.:]", use)):
            having = [wheel.version for wheel in ordered if wheel.has(use)]
            span = having[:1] + having[-1:]
            if 0 < len(having) < len(ordered) and span != names.get(use.partition("(")[0]):
                names[use] = span
                for release, place in dict.fromkeys(() if use.endswith(":") else places[use]):
                    print(release, place, use, *span, sep="\t")
        table[library.replace("_", "-")] = {"read": [wheel.version for wheel in ordered], "names": names}
    write_text(RESULT, re.sub(r"(?<!\],)\n(?! {3}\"\S+:)\s*", "", json.dumps(table, indent=1)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
