"""A fix as a patch."""

import difflib
import re
from collections.abc import Iterable

from verlc.core.secrets import Secrets
from verlc.core.source import Source


def unified_diff(original: Source, text: str, known: Iterable[Secrets]) -> str:
    """Secrets on the lines around a change are blotted, at the price that such a hunk no longer applies."""
    secrets = Secrets()
    secrets.scan(original.text)
    texts = [original.text, text]
    for each in (secrets, *known):
        texts = list(map(each.blot, texts))
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in texts)
    lines = difflib.unified_diff(before, after, original.name, original.name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
