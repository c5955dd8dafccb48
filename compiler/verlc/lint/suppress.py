"""Suppression comments: `# verlc: ignore[CODE, ...] KEY ...` and `# verlc: ignore-file[CODE, ...]`.

Bash allows no comment inside a continued command. So a comment on a line of its own covers the whole command below
it, and keys after the codes narrow it to the lines that set them.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.source import Position, Source
from verlc.frontend.embedded import kind_of
from verlc.lint.registry import first_unknown, matches

BAD_SUPPRESSION = Rule(
    "bad-suppression",
    "warning",
    """A `# verlc: ignore` comment is malformed or names no rule.

    Such a comment hides no diagnostic. verlc reports it, because it is most likely a typo.""",
)

_COMMENT = r"(?:^|(?<=[\s`]))#\s*verlc\s*:\s*ignore(?P<file>-file)?(?: ?\[(?P<codes>[^\]]*)\])?(?P<rest>[^`#]*)"


class _Suppression(NamedTuple):
    file: str
    lines: range
    codes: list[str]
    keys: list[str]
    ends_line: int | None
    """The comment's own line, where it may break a continued command. None if it is in backticks."""

    def covers(self, diagnostic: Diagnostic) -> bool:
        file, line, *_ = diagnostic.position or Position("", 0, 0)
        if file != self.file or (diagnostic.code == "broken-continuation" and line == self.ends_line):
            return False
        named = (f".{tail.lstrip('+~')}." in f".{key}." for key in diagnostic.keys for tail in self.keys)
        return line in self.lines and matches(diagnostic.code, self.codes) and (not self.keys or any(named))


def unsuppressed(diagnostics: Sequence[Diagnostic], sources: Mapping[str, Source]) -> list[Diagnostic]:
    """The diagnostics that no comment covers, and one for each comment that cannot work."""
    comments = [found for source in sources.values() if "verlc" in source.text for found in _comments(source)]
    problems = [found for found in comments if isinstance(found, Diagnostic)]
    working = [found for found in comments if isinstance(found, _Suppression)]
    return [found for found in (*problems, *diagnostics) if not any(comment.covers(found) for comment in working)]


def _comments(source: Source) -> Iterator[_Suppression | Diagnostic]:
    code_lines = [number for number, line in enumerate(source.lines, 1) if line.strip()[:1] not in ("", "#")]
    for number, line in enumerate(source.lines, 1):
        if "verlc" not in line or not (comment := re.search(_COMMENT, line)):
            continue
        position = Position(source.name, number, comment.start() + 1, len(comment[0].rstrip()))
        codes = re.findall(r"[^\s,]+", "*" if comment["codes"] is None else comment["codes"])
        # After ` -- ` comes the reason, in the user's own words.
        keys = re.findall(r"[^\s,]+", re.split(r"(?:^|\s)--(?:\s|$)", comment["rest"])[0])
        if not codes or re.match(r"\w", comment["rest"]) or not _are_keys(keys):
            remedy = "write `# verlc: ignore[CODE] KEY -- reason`; the key and the reason may be left out"
            yield BAD_SUPPRESSION.at(position, "this comment is malformed, so it hides nothing", help=remedy)
            continue
        if unknown := first_unknown(codes):
            yield BAD_SUPPRESSION.at(position, f"there is no rule `{unknown[0]}`", help=unknown[1])
        before, after = line[: comment.start()], line[comment.end() :]
        is_in_backticks = before.rstrip().endswith("`") and after.startswith("`")
        if comment["file"]:
            lines = range(1, len(source.lines) + 1)
        elif before.strip(" \t`") or (is_in_backticks and after.strip(" \t`\\")):
            lines = range(number, number + 1)
        else:
            lines = _statement_below(source.lines, code_lines, number, one_line=is_in_backticks)
            lines = (
                _with_nested(source.lines, lines) if kind_of(source.name) and lines and not is_in_backticks else lines
            )
        yield _Suppression(source.name, lines, codes, keys, None if is_in_backticks else number)


def _are_keys(words: list[str]) -> bool:
    """A run of plain words is a reason that lacks its `--`."""
    is_prose = len(words) > 1 and all(word.isalpha() for word in words[:2])
    return not is_prose and all(re.fullmatch(r"[+~]*\w[\w.]*", word) for word in words)


def _statement_below(lines: Sequence[str], code_lines: Sequence[int], comment: int, one_line: bool) -> range:
    """The next line of code, with its continuation lines, its array's elements or its YAML block."""
    code = (code_lines[index] for index in range(bisect(code_lines, comment), len(code_lines)))
    if not (first := next(code, 0)):
        return range(0)
    opening = lines[first - 1].partition(" #")[0].rstrip()
    last, closing = first, first + _breaks_in_assignment(lines[first - 1 :])
    for number in () if one_line else code:
        is_nested = opening.endswith(":") and _indent(lines[number - 1]) > _indent(opening)
        if not (is_nested or lines[last - 1].rstrip().endswith("\\") or last < closing):
            break
        last = number
    return range(first, last + 1)


def _with_nested(lines: Sequence[str], statement: range) -> range:
    """Outside bash, a statement also takes what is indented below it, a YAML list's entries, and a long string."""
    opening, end = lines[statement.start - 1], statement.start
    is_in_string = len(re.findall("\"\"\"|'''", opening)) % 2
    for line in lines[end:]:
        is_entry = opening.rstrip().endswith(":") and line.startswith(" " * _indent(opening) + "- ")
        if line.strip() and _indent(line) <= _indent(opening) and not (is_in_string or is_entry):
            break
        is_in_string ^= len(re.findall("\"\"\"|'''", line)) % 2
        end += 1
    return range(statement.start, max(statement.stop, end + 1))


def _breaks_in_assignment(lines: Sequence[str]) -> int:
    """If the lines start an assignment, how many of them end inside its array or its quotes."""
    if not re.match(r"\s*(?:\w+ +(?:-\w+ +)?)?\w+\+?=", lines[0]):
        return 0
    text, depth = "\n".join(lines), 0
    for token in re.finditer(r"""(?s)\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|(?<!\S)#[^\n]*|[()\n]""", text):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "\n" and depth <= 0:
            return text.count("\n", 0, token.start())
    return len(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
