"""Finding the launch scripts in a folder."""

import os
import re
from pathlib import Path

from verlc.source import MAX_FILE_BYTES

SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
_SKIPPED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "venv", "wandb"}
_NAMES_A_TRAINER = re.compile(rb"verl[./](?:trainer|experimental)[./]")


def scripts_in(folder: str) -> list[str]:
    """Shell scripts that name an upstream entry point, outside hidden folders and environments."""
    scripts = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        paths = (Path(parent, name) for name in sorted(names) if name.endswith(SCRIPT_SUFFIXES))
        scripts += [str(path) for path in paths if path.is_file() and _may_launch(path)]
    return scripts


def _may_launch(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _NAMES_A_TRAINER.search(file.read(MAX_FILE_BYTES)) is not None
    except OSError:
        # Reading it again reports the cause, where passing over it would give a clean bill.
        return True
