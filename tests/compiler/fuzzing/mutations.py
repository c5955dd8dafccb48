"""Seeded changes to valid text: small typos, and shapes that strain a parser."""

import random
import re

ODD = ("\n", "\r", "\t", " ", "\\", "'", '"', "\ufeff", "\udcff", "\x1b", "\x0c", "\x85", "\u2028", "é", "²", "٣", "İ")
NUMBERS = (
    "0",
    "-1",
    "08",
    "0.5",
    "1e999",
    "nan",
    ".inf",
    str(2**63),
    "9" * 400,
    "9" * 5000,
    "null",
    "true",
    "[]",
    "{}",
)
RUN = 30_000
"""Long enough that quadratic work passes the cap on time."""
DEPTH = 1_500
"""Past Python's own limit on recursion."""


class Mutator(random.Random):
    """`marks` are a language's own pieces. One with `…` in it encloses something, and so can nest."""

    def __init__(self, seed, marks):
        super().__init__(seed)
        self.pairs = [mark.split("…") for mark in marks if "…" in mark]
        self.marks = [half for mark in marks for half in mark.split("…")]

    def mistyped(self, seeds):
        text = self.choice(seeds)
        for _ in range(self.choice((1, 1, 2, 3, 6))):
            before, part, after = self._cut(text)
            choices = (
                "",
                part * 2,
                self.choice(ODD) + part,
                self.choice(self.marks),
                self.choice(self.marks) + part,
                part.join(self.choice(self.pairs)),
                self._cut(self.choice(seeds))[1],
            )
            text = before + self.choice(choices) + after if self.random() < 0.8 else self._renumbered(text)
        return text[: self.randrange(len(text) + 1)] if self.random() < 0.05 else text

    def strained(self, seeds):
        before, part, after = self._cut(self.choice(seeds))
        if self.random() < 0.3:
            (opener, closer), depth = self.choice(self.pairs), self.choice((15, 28, 58, DEPTH))
            return before + opener * depth + part + closer * self.choice((0, depth, depth)) + after
        unit = self.choice((part or "a", self.choice(ODD), "".join(self.choices(self.marks, k=self.choice((1, 2))))))
        return before + unit * (RUN // len(unit)) + self.choice(("", part)) + after

    def _cut(self, text):
        pieces = re.findall(r"(?s)\w+|.", text)
        start = self.randrange(len(pieces) + 1)
        end = start + self.choice((0, 1, 1, 1, 2, 4, 12))
        return "".join(pieces[:start]), "".join(pieces[start:end]), "".join(pieces[end:])

    def _renumbered(self, text):
        if not (numbers := list(re.finditer(r"\d+", text))):
            return text
        number = self.choice(numbers)
        return text[: number.start()] + self.choice(NUMBERS) + text[number.end() :]
