"""A fix as a patch."""

import difflib
import re

from verlc.secrets import Secrets
from verlc.source import Source


def unified_diff(original: Source, text: str) -> str:
    """Secrets on the lines around a change are blotted, at the price that such a hunk no longer applies."""
    secrets = Secrets()
    secrets.scan(original.text)
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", secrets.blot(each)) for each in (original.text, text))
    lines = difflib.unified_diff(before, after, original.name, original.name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
