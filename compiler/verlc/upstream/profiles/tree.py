"""A source tree: the folder that holds a `verl` package, and the files that its facts come from."""

import os
from pathlib import Path

PACKAGES = ("verl", "recipe")
SUFFIXES = (".py", ".yaml")
NO_TREE_REMEDY = "name the folder that contains the `verl` package, a wheel, or what `verlc profiles extract` wrote"


def is_tree(root: Path) -> bool:
    try:
        return (root / "verl" / "trainer").is_dir()
    except OSError:
        return False


def tree_at(path: Path) -> Path | None:
    """The tree that a user means: the folder itself, the checkout in its `verl/`, or the package's parent."""
    places = [path, path / "verl", *([path.resolve().parent] if path.resolve().name == "verl" else [])]
    return next(filter(is_tree, places), None)


def source_files(root: Path) -> dict[str, os.stat_result | None]:
    """Each file's status by its path from `root`, in order. A folder that cannot be listed has the status None."""
    found: dict[str, os.stat_result | None] = {}
    pending: list[tuple[str, tuple[tuple[int, int], ...]]] = [(name, ()) for name in PACKAGES]
    while pending:
        folder, above = pending.pop()
        try:
            status = os.stat(f"{root}/{folder}")  # noqa: PTH116 (pathlib would double the cost of a warm look-up)
            place = (status.st_dev, status.st_ino)
            # A link back to a folder above would be followed for ever.
            for entry in () if place in above else list(os.scandir(f"{root}/{folder}")):
                if entry.name.endswith(SUFFIXES) and entry.is_file():
                    found[f"{folder}/{entry.name}"] = entry.stat()
                elif not entry.name.startswith((".", "__pycache__")) and entry.is_dir():
                    pending.append((f"{folder}/{entry.name}", (*above, place)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            found[folder] = None
    return dict(sorted(found.items()))
