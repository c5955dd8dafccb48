"""Facts outside a checkout: in a wheel, and in the folder that `profiles extract` writes."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Final, Literal

from verlc.core.errors import InputError
from verlc.core.files import write_text
from verlc.upstream.extract.facts import Extraction, digest, extract, write_facts
from verlc.upstream.profiles.nearest import edited_functions
from verlc.upstream.profiles.tree import NO_TREE_REMEDY, PACKAGES, SUFFIXES, tree_at

PROFILE_FORMAT: Final = 1
MANIFEST = "profile.json"
FUNCTIONS = "functions.json"
MAX_UNPACKED_BYTES = 256 << 20
MAX_UNPACKED_FILES = 20_000

_PARTS = ("choices", "configs", "dataclasses", "entries", "entry_configs", "modules", "syntax")


@dataclass(frozen=True)
class ExtractManifest:
    profile_format: Literal[1]
    parts: list[str]
    """The files in `generated/`, without their suffix."""
    gaps: dict[str, Any]
    """Why each file that could not be read was left out."""


def read_extraction(path: Path) -> Extraction:
    """All the facts of a checkout, a wheel or an earlier extract."""
    if root := tree_at(path):
        return extract(root).complete()
    if (path / MANIFEST).is_file():
        return _read_folder(path)
    if not path.is_file():
        problem = "holds no `verl` package with a trainer" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}", NO_TREE_REMEDY)
    with _unpacked(path) as root:
        try:
            extraction = extract(root).complete()
        except InputError:
            raise InputError(f"{path} is not a wheel of verl or EasyR1", NO_TREE_REMEDY) from None
    return extraction._replace(origin={"wheel": f"sha256:{sha256(path.read_bytes()).hexdigest()}"})


def files_of(folder: Path) -> list[Path]:
    """What `write_extraction` may replace."""
    return [
        folder / MANIFEST,
        folder / FUNCTIONS,
        *(folder / "generated" / f"{part}.json" for part in (*_PARTS, "identity")),
    ]


def write_extraction(extraction: Extraction, folder: Path, origin: Mapping[str, str]) -> None:
    facts = extraction.all_facts()
    write_facts(facts, folder / "generated", **{**origin, **extraction.origin})
    write_text(folder / FUNCTIONS, json.dumps(edited_functions(extraction), indent=0) + "\n")
    manifest = ExtractManifest(PROFILE_FORMAT, sorted(facts), extraction.unread)
    write_text(folder / MANIFEST, json.dumps(asdict(manifest), indent=1) + "\n")


def _read_folder(folder: Path) -> Extraction:
    again = "run `verlc profiles extract` again"
    try:
        manifest = _json(folder / MANIFEST)
        if manifest["profile_format"] > PROFILE_FORMAT:
            newer = f"has format {manifest['profile_format']}, and this verlc reads up to {PROFILE_FORMAT}"
            raise InputError(f"{folder / MANIFEST} {newer}", f"upgrade verlc, or {again}")
        facts = {part: _json(folder / "generated" / f"{part}.json") for part in _PARTS if part in manifest["parts"]}
        origin, unread = dict(_json(folder / "generated" / "identity.json")), dict(manifest["gaps"])
        if digest(facts) != origin.pop("digest"):
            raise InputError(f"the facts in {folder} were edited: they do not match their digest", again)
        syntax = dict(facts.pop("syntax"))
        # Without this file, every function of an edited file counts as changed.
        stored = dict(_json(folder / FUNCTIONS)) if (folder / FUNCTIONS).exists() else {}
        functions = {file: {name: str(text) for name, text in dict(own).items()} for file, own in stored.items()}
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} is not one that `verlc profiles extract` wrote", again) from None
    return Extraction(facts, unread, sorted(syntax), syntax.get, origin, functions=functions)


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
        raise InputError(f"cannot read {path}: {cause}", "run `verlc profiles extract` again") from None


@contextmanager
def _unpacked(wheel: Path) -> Iterator[Path]:
    """A temporary folder with the wheel's sources. `extractall` keeps names inside it, and makes no links."""
    with tempfile.TemporaryDirectory(prefix="verlc-") as folder:
        try:
            with zipfile.ZipFile(wheel) as archive:
                members = [member for member in archive.infolist() if _is_source(member.filename)]
                if len(members) > MAX_UNPACKED_FILES or sum(each.file_size for each in members) > MAX_UNPACKED_BYTES:
                    limit = f"{MAX_UNPACKED_FILES:,} files or {MAX_UNPACKED_BYTES >> 20} MiB"
                    raise InputError(f"the sources in {wheel} pass the limit of {limit}", "check that it is verl's")
                archive.extractall(folder, members)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
            raise InputError(f"{wheel} is not a wheel, or is damaged", NO_TREE_REMEDY) from None
        except OSError as error:
            raise InputError(f"cannot unpack {wheel}: {error.strerror}", "check its permissions and TMPDIR") from None
        yield Path(folder)


def _is_source(name: str) -> bool:
    parts = name.split("/")
    return parts[0] in PACKAGES and name.endswith(SUFFIXES) and ".." not in parts
