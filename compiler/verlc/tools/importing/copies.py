"""The copy of an input that is stored beside a recipe or in a run.

No list of patterns finds every secret. So the copy of a script keeps the values that its launch depends on and those
that are plainly harmless, and withholds all others.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from verlc.core.secrets import WITHHELD, without_random_words
from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER
from verlc.frontend.embedded import kind_of
from verlc.frontend.quoting import join_command
from verlc.frontend.shell import syntax
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.parser import parse
from verlc.frontend.shell.values import Piece
from verlc.lint.job import Job

_TAKES_NO_SECRET = re.compile(
    r"set|shopt|shift|exit|return|break|continue|unset|trap|wait|sleep|ulimit|umask|cd|pushd|popd|source|\.|test|\[|read"
    r"|getopts|let|export|local|declare|readonly|mkdir|rm|cp|mv|ln|ls|cat|tee|touch|date|dirname|basename|realpath|readlink"
    r"|hostname|nvidia-smi|seq|head|tail|cut|tr|wc|grep|awk|which|command|conda|module|pip3?|ray|scontrol"
)
_HOLDS_NO_SECRET = re.compile(
    r"(?:VLLM|SGLANG|NCCL|HCCL|GLOO|CUDA|HIP|ROCR|NVTE|TORCH|PYTORCH|RAY|VERL|HYDRA|OMP|MASTER)_\w+|PYTHON\w+|\w*PATH"
    r"|(?:WANDB|SWANLAB)_(?:MODE|PROJECT|ENTITY|NAME)|HF_ENDPOINT"
)
_HARMLESS = re.compile(
    r"(?i:true|false|yes|no|on|off)|\W*|-\w|-?\d{1,5}(?:[.,]\d{1,5}){0,15}|--[a-z-]+=?|[.~]{0,2}/[\w./*-]*"
    r"|[\w./-]+\.(?:py|sh|ya?ml|jsonl?|parquet|txt|log)"
)


def storable_copy(job: Job) -> str:
    if job.source is None:
        return ""
    launches = [*job.analysis.launches, *job.analysis.alternatives]
    modules = {launch.module for launch in launches}
    needed = "\n".join([*modules, *(word.text for launch in launches for word in launch.words)])
    if job.is_script and kind_of(job.source.name):
        # Only bash is understood well enough to withhold the right parts, so any other file leaves just its commands.
        commands = (
            join_command(
                ["python3", "-m", each.module], [w.text for w in each.words], job.analysis.unknowns, multiline=True
            )
            for each in job.analysis.launches
        )
        return "".join(f"{command}\n" for command in commands)
    text = job.secrets.mask(job.source.text)
    if job.is_script:
        return without_random_words(_ScriptCopier(text, needed, modules).copy(), needed)
    return without_random_words(text, "\n".join([needed, *(str(dict(config.values)) for config in job.configs)]))


class _Offsets:
    def locate(self, start: int, end: int) -> Position:
        return Position("", 0, start, end - start)


class _ScriptCopier:
    def __init__(self, text: str, needed: str, modules: set[str]) -> None:
        self._text, self._needed, self._modules = text, needed, modules
        self._words: dict[str | None, list[syntax.ShellWord]] = defaultdict(list)
        """By the variable that they are assigned to. Others are under "" if the launch needs them, or under None."""

    def copy(self) -> str:
        program = parse(re.sub("[\r\ufeff]", " ", self._text), _Offsets(), Budget("the script"))
        self._visit(program.lines, "")
        used = self._used_variables()
        spans = [
            span
            for owner, words in self._words.items()
            if owner is None or not (owner in used or _HOLDS_NO_SECRET.fullmatch(owner))
            for word in words
            if not self._may_stay(word)
            for span in _spans(word)
        ]
        if program.error:
            ends = [word.position.column + word.position.length for words in self._words.values() for word in words]
            spans.append((self._text.find("\n", max(ends, default=0)) + 1, len(self._text)))
        pieces, done = [], -1
        for start, end in sorted(spans):
            if start > done:
                pieces += [self._text[max(done, 0) : start], WITHHELD]
            done = max(done, end)
        return "".join([*pieces, self._text[max(done, 0) :]])

    def _visit(self, node: Any, owner: str | None, feeds: bool = False) -> None:
        """`feeds` says that another program reads what `node` prints."""
        if isinstance(node, syntax.ShellWord):
            self._words[owner].append(node)
            self._visit(node.parts, owner)
        elif isinstance(node, syntax.Assignment):
            self._visit(node.value, node.name or owner)
        elif isinstance(node, syntax.Simple):
            self._visit_command(node, owner, feeds)
        elif isinstance(node, syntax.Redirect):
            self._visit(node.target, None if node.operator.startswith("<<") else owner)
        elif isinstance(node, syntax.Pipeline):
            for command in node.commands:
                self._visit(command, owner, feeds or command is not node.commands[-1])
        elif isinstance(node, list | tuple):
            for child in node:
                self._visit(child, owner, feeds or isinstance(node, syntax.Redirected))

    def _visit_command(self, command: syntax.Simple, owner: str | None, feeds: bool) -> None:
        self._visit([*command.assignments, *command.redirects], owner)
        names = [word.plain if isinstance(word, syntax.ShellWord) else None for word in command.words]
        name = (names[0] or "") if names else ""
        is_shown = name in ("echo", "printf") and not feeds and not command.redirects
        is_known = is_shown or _TAKES_NO_SECRET.fullmatch(name) or self._modules.intersection(names)
        for word in command.words[bool(name) :]:
            # As in `env NAME=VALUE` and `docker run -e NAME=VALUE`.
            variable = isinstance(word, syntax.ShellWord) and re.match(r"[A-Z][A-Z\d_]*(?==)", _literal(word))
            self._visit(word, variable[0] if variable else owner if is_known else None)

    def _used_variables(self) -> set[str]:
        used, waiting = {""}, [""]
        while waiting:
            words = self._words.get(waiting.pop(), [])
            read = {part.name for word in words for part in word.parts if isinstance(part, syntax.Parameter)}
            waiting += read - used
            used |= read
        return used

    def _may_stay(self, word: syntax.ShellWord) -> bool:
        text = _literal(word)
        value = re.sub(r"^[\w-]+=", "", text)
        return bool(_HARMLESS.fullmatch(value) or PLACEHOLDER.fullmatch(value)) or text in self._needed


def _literal(word: syntax.ShellWord) -> str:
    return "".join(part.text for part in word.parts if isinstance(part, Piece))


def _spans(word: syntax.ShellWord) -> Iterator[tuple[int, int]]:
    for part in word.parts:
        if isinstance(part, Piece) and part.text:
            _, _, start, length = word.locator.locate(part.start, part.end)
            # The newline that ends a here-document stays.
            yield start, start + length - part.text.endswith("\n")
