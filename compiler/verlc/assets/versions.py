"""The versions of a library that a script, an image's tag, a project's file or an environment names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from verlc.assets.search import LOCK_FILES
from verlc.core.caching import per_run
from verlc.frontend.project import text_of

Release = tuple[int, ...]
_text_of = per_run(text_of)
_BEYOND = 1 << 30
_CLAUSE = r"(===?|~=|!=|[<>]=?|=) *(\d+(?:\.\d+)*)([\w.*+]*)"
_IN_TAGS = {"sglang": "sglang|sgl", "torch": "torch|th", "megatron_core": "mcore", "transformer_engine": "te"}
_OWN_IMAGES = {"vllm": "vllm/vllm-openai", "sglang": "lmsysorg/sglang", "torch": "pytorch/pytorch"}


class VersionPin(NamedTuple):
    """Both bounds are included."""

    lowest: Release
    highest: Release
    text: str
    line: int = 0


class Versions(NamedTuple):
    lowest: Release
    highest: Release
    described: str

    @classmethod
    def spanning(cls, name: str, pins: Sequence[VersionPin], place: str) -> "Versions":
        texts = " or ".join(dict.fromkeys(pin.text for pin in pins))
        described = f"{name.replace('_', '-')} {texts} ({place})"
        return cls(min(pin.lowest for pin in pins), max(pin.highest for pin in pins), described)

    def compare(self, symbol: str, version: str) -> bool | None:
        """None if only some of the versions do. A short number stands for its whole series, so 0.8.5 == 0.8."""
        first, last = _series(version)
        below, above = self.highest < first, self.lowest > last
        from_first, to_last = self.lowest >= first, self.highest <= last
        yes, no = {
            "<": (below, from_first),
            ">=": (from_first, below),
            ">": (above, to_last),
            "<=": (to_last, above),
            "==": (from_first and to_last, below or above),
            "!=": (below or above, from_first and to_last),
        }[symbol]
        return True if yes else False if no else None

    def is_outside(self, clauses: str) -> bool:
        """Whether none of the versions meets one of the clauses, such as `>=0.8,<=0.11`."""
        return any(self.compare(symbol, version) is False for symbol, version, _ in re.findall(_CLAUSE, clauses))

    def __str__(self) -> str:
        return self.described


def _series(version: str) -> tuple[Release, Release]:
    numbers = tuple(int(part[:9]) for part in version.split("."))
    return (*numbers, 0, 0)[:3], (*numbers, _BEYOND, _BEYOND)[:3]


def _pin(clauses: str, line: int = 0) -> VersionPin:
    """Suffixes such as `.post1` and `rc1` count as their release."""
    lowest: Release = (0, 0, 0)
    highest: Release = (_BEYOND,) * 3
    for symbol, version, suffix in re.findall(_CLAUSE, clauses):
        first, last = _series(version)
        if symbol not in ("<", "<=", "!="):
            lowest = max(lowest, first)
        if symbol == "<":
            kept = max((at for at, number in enumerate(first) if number), default=0)
            highest = min(highest, (*first[:kept], first[kept] - 1, _BEYOND, _BEYOND)[:3])
        elif symbol == "~=":
            highest = min(highest, _series(version.rpartition(".")[0] or version)[1])
        elif symbol in ("=", "==", "===", "<="):
            highest = min(highest, last if "*" in suffix or symbol == "=" else first)
    return VersionPin(lowest, highest, clauses.strip().lstrip("=") or "of any version", line)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. Slurm's options are no comments."""
    return enumerate(
        (re.sub(r"(?:^|\s)#(?!SBATCH).*", "", line) if "#" in line else line for line in text.split("\n")), 1
    )


def _mentions(line: str, name: str) -> list[str]:
    """The clauses after each mention, which may be none."""
    spelt = name.replace("_", "[-_]")
    pattern = rf"(?i)(?<![\w./:=-]){spelt}(?:\[[\w, -]*\])?(?![\w./-]) *(?P<clauses>(?:{_CLAUSE}(?: *, *)?)*)"
    return [found["clauses"].rstrip(", ") for found in re.finditer(pattern, line)]


def in_installs(text: str, name: str) -> list[VersionPin]:
    """From `pip install` and its like. One with no version may replace what another has pinned."""
    pins, continues = [], False
    may_install = any(sign in text for sign in ("install", "uv add", "--with"))
    for number, line in _lines(text) if may_install and name.partition("_")[0] in text.lower() else ():
        installs = continues or re.search(r"\b(?:(?:pip\d?|conda|mamba) +(?:-\S+ +)*install|uv add|--with)\b", line)
        if installs and not re.match(r"\s*(?:echo|printf)\b", line):
            pins += [_pin(clauses, number) for clauses in _mentions(line, name)]
        continues = bool(installs) and line.rstrip().endswith("\\")
    return pins


def in_images(text: str, name: str) -> list[VersionPin]:
    """verl's images spell a version as `vllm0.10.0`, or without dots as `vllm011` and `sgl055`."""
    if "verl:" not in text and f"{_OWN_IMAGES.get(name)}:" not in text:
        return []
    in_tag = rf"\bverl:(?:[\w.-]*-)?(?:{_IN_TAGS.get(name, name)})(\d+(?:\.\d+)+|0\d\d+)"
    pattern = in_tag + (rf"|\b{_OWN_IMAGES[name]}:v?(\d+(?:\.\d+)+)" if name in _OWN_IMAGES else "")
    pins = []
    for number, line in _lines(text):
        if found := re.search(pattern, line):
            version = found[found.lastindex or 0]
            if "." not in version:
                version = f"0.{version[1]}.{version[2:]}" if name == "sglang" else f"0.{version[1:3]}"
            pins.append(_pin(f"={version}", number))
    return pins


@per_run
def in_project_file(file: Path, name: str) -> list[VersionPin]:
    if name.partition("_")[0] not in (text := _text_of(file)).lower():
        return []
    if file.name == "Dockerfile":
        return in_installs(text, name) or in_images(text, name)
    if file.name in LOCK_FILES:
        locked = re.finditer(rf'(?m)^name = "{name.replace("_", "-")}"\nversion = "(\d[^"]*)"', text)
        return [_pin(f"=={entry[1]}", text.count("\n", 0, entry.end()) + 1) for entry in locked]
    # Only a line's start, or the start of a quoted text, holds a requirement. Elsewhere the name may be prose.
    starts = ((number, part) for number, line in _lines(text) for part in line.lower().split('"'))
    entries = ((number, part) for number, part in starts if part.lstrip(" -'").startswith(name.partition("_")[0]))
    return [_pin(clauses, number) for number, entry in entries for clauses in _mentions(entry, name)]


@per_run
def installed_in(site: Path, name: str) -> list[VersionPin]:
    return [_pin(f"=={folder.stem.partition('-')[2]}") for folder in site.glob(f"{name}-[0-9]*.dist-info")]
