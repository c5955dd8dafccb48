"""Can the job resume from the checkpoint that it would find?"""

import re
from pathlib import Path
from typing import NamedTuple

from verlc.assets.reading import read_head
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob

_MODE, _PATH, _FOLDER = "trainer.resume_mode", "trainer.resume_from_path", "trainer.default_local_dir"
_TRACKER = "latest_checkpointed_iteration.txt"


class Resumed(NamedTuple):
    folder: Path
    step: int
    keys: tuple[str, ...]


def resumed(job: LocalJob) -> Resumed | None:
    """None if the job starts afresh."""
    if (mode := job.value(_MODE)) == "disable":
        return None
    key = _PATH if mode == "resume_path" else _FOLDER
    if not (folder := job.files.find(job.value(key))):
        raise UndecidableError
    if key == _FOLDER:
        if not (folder / _TRACKER).exists():
            return None
        folder /= f"global_step_{read_head(folder / _TRACKER, 20).decode(errors='replace').strip()}"
    if not (found := re.fullmatch(r"global_step_([0-9]+)", folder.name)):
        raise UndecidableError
    return Resumed(folder, int(found[1]), (key, _MODE))
