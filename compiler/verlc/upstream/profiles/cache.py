"""What was read from a tree, kept under the user's cache folder by the tree's content.

`forks/CONTENT.json` holds the result. `trees/PATH.json` says which content a path had when its files had certain sizes
and times, which saves reading them. Any fault in the cache only costs a fresh reading.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from verlc import __version__
from verlc.core.errors import InputError
from verlc.core.files import bundled, write_text
from verlc.upstream.profiles.tree import source_files

CACHE_FORMAT = 1
# A file changed this recently could change again within one tick of a coarse clock, and keep its times.
SETTLING_NANOSECONDS = 2 * 10**9


def cached_by_content(root: Path, read: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What `read` gives for the tree as it now is."""
    if (folder := _folder()) is None:
        return read()
    started, files, verlc_state = time.time_ns(), source_files(root), _verlc_state()
    pointer = folder / "trees" / f"{_hash([str(root)])}.json"
    last, signature = _load(pointer) or {}, _signature(verlc_state, files)
    is_untouched = last.get("signature") == signature
    content = last["content"] if is_untouched else _hash([verlc_state, *(f"{n} {_file_hash(root / n)}" for n in files)])
    entry = folder / "forks" / f"{content}.json"
    if (result := _load(entry)) is None:
        result = read()
        if _signature(verlc_state, source_files(root)) != signature:
            return result
        _store(entry, result)
    if not is_untouched:
        if last.get("content", content) != content:
            with suppress(OSError):
                entry.with_name(f"{last['content']}.json").unlink()
        times = (max(status.st_mtime_ns, status.st_ctime_ns) for status in files.values() if status)
        is_old_enough = started - max(times, default=0) > SETTLING_NANOSECONDS
        _store(pointer, {"signature": signature if is_old_enough else None, "content": content})
    return result


def _folder() -> Path | None:
    if own := os.environ.get("VERLC_CACHE_DIR"):
        return Path(own)
    shared = Path(os.environ.get("XDG_CACHE_HOME", ""))
    try:
        return (shared if shared.is_absolute() else Path.home() / ".cache") / "verlc"
    except RuntimeError:  # A container's user may have no home.
        return None


def _verlc_state() -> str:
    """All that the result depends on besides the tree. A checkout's profiles change while its version stays."""
    folder = bundled("profiles")
    files = [*folder.glob("*/generated/identity.json"), *folder.glob("*/overlay/**/*.toml")]
    statuses = map(os.stat, sorted(files))
    return f"{CACHE_FORMAT} {__version__} {[(status.st_size, status.st_mtime_ns) for status in statuses]}"


def _signature(verlc_state: str, files: Mapping[str, os.stat_result | None]) -> str:
    rows = (f"{name} {s and (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)}" for name, s in files.items())
    return _hash([verlc_state, *rows])


def _hash(lines: Iterable[str]) -> str:
    return sha256("\n".join(lines).encode("utf-8", "surrogateescape")).hexdigest()


def _file_hash(path: Path) -> str:
    try:
        return sha256(path.read_bytes()).hexdigest()
    except OSError:
        return "unreadable"


def _store(path: Path, value: Mapping[str, Any]) -> None:
    body = json.dumps(value, separators=(",", ":"))
    with suppress(InputError):
        write_text(path, _wrapped(body))


def _load(path: Path) -> dict[str, Any] | None:
    try:
        text = path.read_text(encoding="utf-8")
        body = text.partition("\n")[2].removesuffix("}\n")
        value: dict[str, Any] | None = json.loads(body) if text == _wrapped(body) else None
    except (OSError, ValueError):
        return None
    return value


def _wrapped(body: str) -> str:
    """A JSON document with a checksum of its value, since a damaged one may still parse."""
    return f'{{"format":{CACHE_FORMAT},"sha256":"{_hash([body])}","value":\n{body}}}\n'
