"""Asking whether a process holds a lock file."""

import fcntl
from pathlib import Path


def is_locked(path: Path) -> bool | None:
    """None if the file is missing, or its file system has no locks."""
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
