"""A bundle's code/ folder: the run's own loss and estimator, with the local modules that they import."""

from pathlib import Path

from verlc.core.errors import InputError
from verlc.tools.handoff.imports import module_files, with_local_imports
from verlc.tools.handoff.reward import read_sources

CODE = "code"
CARRIED = ("loss.policy", "advantage.estimator")


def function_files(key: str, place: str, home: Path) -> tuple[str, dict[str, bytes]]:
    """The function's file or package as it reads from the bundle's top, and the files by their path there.

    `place` is as it reads from here, and `home` the folder where the run started.
    """
    if place.startswith("pkg://"):
        module = place.removeprefix("pkg://").replace("/", ".")
        start, roots = module_files(module, [home]), [home]
        name = next(
            (
                name
                for name in start
                if name.removesuffix("/__init__.py").removesuffix(".py") == module.replace(".", "/")
            ),
            None,
        )
        if name is None:
            return place, {}
    else:
        file = Path(place).expanduser().resolve()
        if not file.is_file():
            raise InputError(
                f"the run's `{key}`, {place}, does not exist", f"name its new place with --set {key}=FILE.py:NAME"
            )
        root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
        name, roots = file.relative_to(root).as_posix(), [root, file.parent, home]
        start = {**module_files(".".join(file.parent.relative_to(root).parts), [root]), name: file}
    # The target's own verl must serve, even for a function from a fork.
    files = {other: path for other, path in with_local_imports(start, roots).items() if not other.startswith("verl/")}
    if name not in files:
        name = Path(name).name
        files[name] = [*start.values()][-1]
    return f"{CODE}/{name}", {f"{CODE}/{other}": code for other, code in read_sources(files).items()}
