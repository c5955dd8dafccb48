"""The README, the manual and the skill, taken apart into blocks, code spans, links and headings."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tests import ROOT

_FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
_FILE_NAME = re.compile(r"\n`([\w.-]+)`:\n\n\Z")


class Block(NamedTuple):
    place: str
    language: str
    file: str
    """For a block that shows a file: the name in the paragraph above it."""
    text: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT) if self.path.is_relative_to(ROOT) else self.path)

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def is_generated(self):
        return "\n<!-- Generated" in self.text

    @cached_property
    def blocks(self):
        blocks = []
        for fence in _FENCE.finditer(self.text):
            named = _FILE_NAME.search(self.text, 0, fence.start())
            line = self.text.count("\n", 0, fence.start()) + 1
            blocks.append(Block(f"{self}:{line}", fence[2], named[1] if named else "", textwrap.dedent(fence[3])))
        assert 2 * len(blocks) == len(re.findall(r"^ *(?:```|~~~)", self.text, re.MULTILINE)), f"{self}: a stray fence"
        return blocks

    @cached_property
    def prose(self):
        return _FENCE.sub("", self.text)

    @property
    def spans(self):
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", self.prose)

    @property
    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


README = Page(ROOT / "README.md")
DOCS = [Page(path) for path in sorted(ROOT.glob("docs/**/*.md"))]
SKILL = [Page(path) for path in sorted(ROOT.glob("skills/**/*.md"))]
PAGES = [page for page in (README, *DOCS, *SKILL) if not page.is_generated]
"""The written pages. The text of the generated ones is tested in the code that it comes from."""
