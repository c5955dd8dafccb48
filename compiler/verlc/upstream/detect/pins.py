"""Finding the release that a project asks for in its requirements, lock files and Dockerfiles."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.core.source import Source
from verlc.frontend.project import Project, shown, text_of
from verlc.upstream.detect.trees import distributions
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.release import System

# The most reliable kinds of file come first.
_FILES = (
    r"(?:uv|poetry|pdm|Pipfile)\.lock|pylock(?:\..+)?\.toml",
    r"(?i:.*(?:require|constraints).*)\.(?:txt|in)",
    r"pyproject\.toml|setup\.(?:py|cfg)|Pipfile|[^/]*(?:conda|env).*\.ya?ml",
    r"(?i:.*(?:docker|container)file.*)|(?:install|setup).*\.sh|\.gitmodules",
)
_SUBFOLDERS = ("requirements", "docker")
_NAME = r"(?<![\w./-])verl(?:\[[\w, -]*\])?"
_CLAUSE = r"(?:===?|~=|!=|[<>]=?) *\d[\w.*+]*"
_RANGES = (
    r'name = "verl"\nversion = "(?P<spec>\d[^"]*)"',
    r'"verl": \{[^{}]{0,2000}?"version": "(?P<spec>[^"]+)"',
    rf"{_NAME} *\(?(?P<spec>{_CLAUSE}(?: *, *{_CLAUSE})*)",
    r"""(?m)^verl *= *(?:\{[^}\n]*version *= *)?["'](?P<spec>[\d^~=<>][^"']*)["']""",
    r"\bverl-(?P<spec>\d[\w.]*)-py[\w.-]+\.whl",
)
_REF = r"""["']?(?P<ref>v?\d+\.\d+[\w.]*|(?:release/)?v\d[\w.]*|[0-9a-f]{7,40})\b"""
_REFS = (
    rf"/NAME(?:\.git)?(?:@|/archive/(?:refs/tags/)?|\?(?:tag|rev)=){_REF}",
    rf"""/NAME(?:\.git)?["']?,? +(?:(?:tag|rev|branch) *= *|(?:[\w./-]+ +)*?(?:-b|--branch)[ =]){_REF}""",
    rf"(?:-b|--branch)[ =]{_REF}[^\n]{{0,200}}/NAME\b",
    rf"/NAME(?:\.git)?\b(?:(?!git clone)[\s\S]){{0,200}}?git (?:checkout|reset --hard) (?:tags/)?{_REF}",
    rf"/NAME(?:\.git)?\n\s*branch *= *{_REF}",
)
_IMAGE = r"(?m)^FROM .*\bverl:\S*?verl-?(?P<spec>\d\.\d+)"


class Pin(NamedTuple):
    profiles: list[str]
    """The bundled profiles that it admits, or failing any the nearest ones."""
    is_exact: bool
    """Whether it names one bundled release and no other."""
    place: str


def find(system: System, source: Source | None, project: Project) -> Pin | None:
    """The input's own `pip install`, or else the nearest folder's pins. An exact one beats a range."""
    own = _pins_in(system, source.name, source.text) if source else []
    pins = [*own, *(pin for folder in project.folders for pin in _pins_of_folder(system, folder))]
    return next((pin for pin in pins if pin.is_exact), pins[0] if pins else None)


def installed(system: System, sites: Iterable[Path]) -> Pin | None:
    """An installed distribution whose source cannot be found still has a version."""
    on_pypi = load_profile(system).release["detect"]["on_pypi"]
    metadata = next((folder for site in sites for folder in distributions(site)), None) if on_pypi else None
    version = metadata.stem.removeprefix("verl-") if metadata else ""
    return _admitted(system, version, f"verl {version} is installed") if version else None


@per_run
def _pins_of_folder(system: System, folder: Path) -> list[Pin]:
    return [pin for path in _pin_files(folder) for pin in _pins_in(system, shown(path), text_of(path))]


def _pin_files(folder: Path) -> Iterator[Path]:
    paths = [place / name for place in (folder, *(folder / sub for sub in _SUBFOLDERS)) for name in _names_in(place)]
    for kind in _FILES:
        yield from (path for path in paths if re.fullmatch(kind, str(path.relative_to(folder))))


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (names only)
    except OSError:
        return []


def _pins_in(system: System, name: str, text: str) -> list[Pin]:
    release = load_profile(system).release
    repository, by_version = release["title"], (*_RANGES, _IMAGE) if release["detect"]["on_pypi"] else ()
    # Most scripts mention verl only to launch it, and these patterns are slow to compile.
    installs = not name.endswith(".sh") or re.search(r"\b(?:install|clone|uv run)\b", text)
    if not (installs and re.search(rf"{repository}(?!\.(?!git)|_|/(?!archive))", text)):
        return []
    text = re.sub(r"(?m)(?:^|(?<=\s))#.*", "", text)
    patterns = [*(ref.replace("NAME", repository) for ref in _REFS), *by_version]
    pins = []
    for pattern in patterns:
        if found := re.search(pattern, text):
            wanted = found[found.lastgroup or 0]
            place = f"{name}:{text.count(chr(10), 0, found.end()) + 1}"
            if pattern is _IMAGE:
                pin = _admitted(system, f"=={wanted}.*", f"{place} uses an image for {wanted}")
                pins.append(pin and pin._replace(is_exact=False))
            else:
                pin = _of_commit(system, wanted, place) or _admitted(system, wanted, f"{place} asks for {wanted}")
                pins.append(pin)
    return list(filter(None, pins))


def _of_commit(system: System, ref: str, place: str) -> Pin | None:
    if not re.fullmatch("[0-9a-f]{7,40}", ref):
        return None
    names = [name for name in profile_ids(system) if load_profile(name).identity.get("commit", "").startswith(ref)]
    return Pin(names, True, f"{place} asks for commit {ref[:7]}") if names else None


def _admitted(system: System, wanted: str, place: str) -> Pin | None:
    # `packaging` takes milliseconds to load, and most projects pin nothing.
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import Version

    wanted = re.sub(r"^(?:release/)?v?(?=\d)", "==", re.sub(r"^(?:\^|~(?!=))", "~=", wanted)).replace(".x", ".*")
    numbers = re.search(r"\d+\.\d+(?:\.\d+)?", wanted)
    try:
        specifier = SpecifierSet(re.sub(r"\.(?:zip|tar\.gz)$", "", wanted))
    except InvalidSpecifier:
        return None
    numbered = (name for name in profile_ids(system) if re.fullmatch(r"[\d.]+", name.partition("-")[2]))
    versions = {name: Version(name.partition("-")[2]) for name in numbered}
    if names := [name for name, version in versions.items() if version in specifier]:
        return Pin(names, len(names) == 1 and "*" not in wanted and not wanted.startswith((">", "!")), place)
    if numbers is None:
        return None
    newest_first = sorted(versions, key=versions.__getitem__, reverse=True)
    above = [name for name in newest_first if versions[name] >= Version(numbers[0])]
    below = newest_first[len(above) :]
    return Pin([*above[-1:], *below[:1]], False, f"{place}, which has no profile")
