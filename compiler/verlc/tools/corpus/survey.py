"""A checkout compared with its release's manifest."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from verlc.core.errors import InputError, VerlcError
from verlc.tools.corpus.manifest import (
    CORPUS_FORMAT,
    CorpusManifest,
    ExampleVerdict,
    bundled_manifests,
    manifest_path,
    read_manifest,
    write_manifest,
)
from verlc.tools.corpus.verdicts import inside, judge
from verlc.upstream.profiles import load_profile

FOLDERS = ("examples", "recipe", "verl/experimental")


@dataclass(frozen=True)
class CorpusDifference:
    path: str
    kind: Literal["missing", "added", "edited", "verdict"]
    message: str


@dataclass(frozen=True)
class CheckoutReport:
    checkout: str
    profile: str
    repository: str
    commit: str
    examples: list[ExampleVerdict]
    """The checkout's scripts with today's verdicts."""
    differences: list[CorpusDifference]


@dataclass(frozen=True)
class CorpusReport:
    checkouts: list[CheckoutReport]
    path: str | None


def check_checkouts(checkouts: Iterable[Path], profile: str | None, *, update: bool = False) -> list[CheckoutReport]:
    """`update` records today's verdicts, and allows a release that has no manifest yet."""
    checked = [_check(checkout, profile, update) for checkout in checkouts]
    for report, _ in checked if update else ():
        if other := next((found for found in report.differences if found.kind != "verdict"), None):
            raise VerlcError(
                f"{report.checkout} is not {report.profile} as released: {other.path} is {other.kind}",
                f"check out {report.commit}, or delete {manifest_path(report.profile)} to start it afresh",
            )
    for report, manifest in checked if update else ():
        write_manifest(manifest.model_copy(update={"examples": report.examples}))
    return [report for report, _ in checked]


def _check(checkout: Path, profile: str | None, may_be_new: bool) -> tuple[CheckoutReport, CorpusManifest]:
    if not checkout.is_dir():
        raise InputError(f"{checkout} is not a folder", "name the root of a verl or EasyR1 checkout")
    if not (hashes := _hashes(checkout, FOLDERS)):
        raise InputError(f"{checkout} has no example scripts", "name the root of the checkout, which holds `examples`")
    profile = load_profile(profile).id if profile else _recognise(checkout, hashes, may_be_new)
    recorded = read_manifest(path) if (path := manifest_path(profile)).is_file() else None
    if recorded is None and not may_be_new:
        raise InputError(f"{profile} has no manifest", "a release has one only if it has a tag; --update makes one")
    manifest = recorded or _new_manifest(profile, hashes)
    with inside(checkout):
        examples = [judge(path, digest, profile) for path, digest in _hashes(Path(), manifest.folders).items()]
    differences = list(_differences(recorded.examples, examples)) if recorded else []
    return CheckoutReport(str(checkout), profile, manifest.repository, manifest.commit, examples, differences), manifest


def _hashes(checkout: Path, folders: Iterable[str]) -> dict[str, str]:
    files = (file for folder in folders for file in (checkout / folder).rglob("*.sh") if file.is_file())
    return dict(sorted((file.relative_to(checkout).as_posix(), _sha256(file)) for file in files))


def _sha256(file: Path) -> str:
    """Git may have turned the line endings into CRLF, which does not make it another script."""
    try:
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}", "check its permissions") from None


def _recognise(checkout: Path, hashes: dict[str, str], may_be_new: bool) -> str:
    """The release that has the largest share of these files, if that is most of them."""

    def similarity(manifest: CorpusManifest) -> float:
        own = {(example.path, example.sha256) for example in manifest.examples}
        return len(own & hashes.items()) / len(own | hashes.items())

    best = max(bundled_manifests(), key=similarity, default=None)
    if best and (similarity(best) == 1 or (similarity(best) > 0.5 and not may_be_new)):
        return best.profile
    raise InputError(
        f"the scripts in {checkout} are not those of a release in the corpus",
        "check out a release's tag, or name the release with --profile",
    )


def _new_manifest(profile: str, hashes: dict[str, str]) -> CorpusManifest:
    identity = load_profile(profile).identity
    if "commit" not in identity:
        raise InputError(f"{profile} was made from a wheel, so it has no commit to record", "choose another --profile")
    return CorpusManifest(
        corpus_format=CORPUS_FORMAT,
        profile=profile,
        repository=identity["repository"],
        commit=identity["commit"],
        folders=[folder for folder in FOLDERS if any(path.startswith(f"{folder}/") for path in hashes)],
        examples=[],
    )


def _differences(recorded: list[ExampleVerdict], found: list[ExampleVerdict]) -> Iterator[CorpusDifference]:
    before, now = ({example.path: example for example in examples} for examples in (recorded, found))
    for path in sorted(before.keys() | now.keys()):
        if path not in now:
            yield CorpusDifference(path, "missing", "it is in the manifest and not in the checkout")
        elif path not in before:
            yield CorpusDifference(path, "added", "it is in the checkout and not in the manifest")
        elif before[path].sha256 != now[path].sha256:
            yield CorpusDifference(path, "edited", "its hash is not the manifest's")
        elif before[path] != now[path]:
            old, new = _in_words(before[path]), _in_words(now[path])
            changes = (f"{verb} was {old[verb]}, and is now {new[verb]}" for verb in old if old[verb] != new[verb])
            yield CorpusDifference(path, "verdict", "; ".join(changes))


def _in_words(example: ExampleVerdict) -> dict[str, str]:
    def detailed(result: str | None, details: list[str]) -> str:
        return f"`{result or 'refused'}`" + (f" ({', '.join(details)})" if details else "")

    errors = [" ".join([error.code, *error.keys]) for error in example.errors]
    return {"lint": detailed(example.lint, errors), "import": detailed(example.status, example.needs)}
