"""Brace expansion, which bash does on a word's text before anything else."""

import re
from collections.abc import Sequence

from verlc.frontend.shell.limits import Budget


def expand_braces(tokens: Sequence[str], budget: Budget) -> list[str]:
    """Each unquoted `{`, `,` and `}` is a token of its own; no other token is one of those."""
    words = [""]
    done = index = 0
    while index < len(tokens):
        if tokens[index] == "{" and (group := _group(tokens, index, budget)):
            choices, end = group
            between = "".join(tokens[done:index])
            budget.check_items(len(words) * len(choices))
            budget.spend(len(words) * len(choices) // 4)
            budget.check_text(len(words) * len(choices) * (len(words[0]) + len(between) + max(map(len, choices))))
            words = [word + between + choice for word in words for choice in choices]
            done = index = end
        else:
            index += 1
    rest = "".join(tokens[done:])
    budget.check_text(len(words) * len(rest))
    return [word + rest for word in words]


def _group(tokens: Sequence[str], start: int, budget: Budget) -> tuple[list[str], int] | None:
    """The choices of the group that opens at `start`, and the index after it."""
    depth, cuts = 0, [start]
    for index in range(start + 1, len(tokens)):
        budget.spend()
        token = tokens[index]
        if token == "{":
            depth += 1
        elif token == "}" and depth:
            depth -= 1
        elif token == "," and not depth:
            cuts.append(index)
        elif token == "}" and len(cuts) > 1:
            choices: list[str] = []
            with budget:
                for begin, end in zip(cuts, [*cuts[1:], index], strict=True):
                    choices += expand_braces(tokens[begin + 1 : end], budget)
            return choices, index + 1
        elif token == "}" and index == start + 2 and (choices := _sequence(tokens[start + 1], budget)):
            return choices, index + 1
    return None


def _sequence(text: str, budget: Budget) -> list[str]:
    found = re.fullmatch(r"(?a)(?:(-?\d{1,18})\.\.(-?\d{1,18})|([a-zA-Z])\.\.([a-zA-Z]))(?:\.\.(-?\d{1,18}))?", text)
    if not found:
        return []
    first, last = (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
    step = abs(int(found[5] or 1)) or 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    budget.check_items(len(numbers))
    if not found[1]:
        return [chr(code) if chr(code).isalpha() else f"\\{chr(code)}" for code in numbers]
    padded = any(re.match(r"-?0\d", end) for end in found.group(1, 2))
    width = max(map(len, found.group(1, 2))) if padded else 0
    return [str(number).zfill(width) for number in numbers]
