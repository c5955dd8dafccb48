"""Variables such as `TRAIN=${TRAIN:-0}`, whose default keeps a script from one of its trainer commands."""

import re
from collections.abc import Iterator

from verlc.core.source import Source
from verlc.frontend.launch import TRAINER_OVERRIDE, Analysis

_STARTS_A_TRAINER = r"[^#\n]*\s-m +[\w.]*(?:main|trainer)\w*(?=\s)"
_TEST = r"\s*(?:(if|elif|case)|\[\[?|test)\s"


def switches_in(source: Source, analysis: Analysis) -> frozenset[str]:
    """The variables with a default that are tested on the way to a command which no path has reached."""
    if ":-" not in source.text:
        return frozenset()
    launches = (*analysis.launches, *analysis.alternatives)
    places = (place for launch in launches for place in (launch.position, *(w.position for w in launch.words[:3])))
    reached = {place.line for place in places if place and place.file == source.name}
    tested: set[str] = set()
    for number, line in enumerate(source.lines, 1):
        if not (" -m " in line and re.match(_STARTS_A_TRAINER, line)) or reached & set(range(number - 4, number + 3)):
            continue
        if re.search(TRAINER_OVERRIDE, "\n".join(source.lines[number - 1 : number + 8])) or "@" in line:
            tested.update(_tested_above(source.lines[:number], anywhere=not reached))
    defaults = re.findall(r"""(?:(\w+)=["']?)?\$\{(\w+):-[^}]""", source.text) if tested else []
    return frozenset(given for own, given in defaults if own in tested or given in tested)


def _tested_above(lines: list[str], *, anywhere: bool) -> Iterator[str]:
    """In the branches around the last line. With `anywhere`, also in a guard that ends the script without a fault."""
    closed = 0
    for number in range(len(lines) - 1, -1, -1):
        line = lines[number]
        closed += len(re.findall(r"(?:^|;)\s*(?:fi|esac)\b", line)) * (number < len(lines) - 1)
        if test := re.match(_TEST, line):
            is_guard = anywhere and re.search(r"\bexit\b(?! [1-9])", "\n".join(lines[number : number + 4]))
            if is_guard or number == len(lines) - 1 or (not closed and test[1]):
                yield from re.findall(r"\$\{?(\w+)", line)
            closed -= bool(closed) and test[1] in ("if", "case")
