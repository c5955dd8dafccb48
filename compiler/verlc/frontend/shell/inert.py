"""Tells from the syntax alone that a branch cannot change a launch, so that its other side need not be evaluated."""

from __future__ import annotations

import re

from verlc.frontend.shell import syntax
from verlc.frontend.shell.syntax import Command, Literal, Parameter, Word

_INERT_COMMANDS = frozenset((
    ":", "[", "test", "true", "echo", "exit", "sleep", "mkdir", "rm", "cp", "mv", "ln", "touch", "chmod", "ls", "ps",
    "grep", "kill", "pkill", "pgrep", "pip", "pip3", "wget", "curl", "git", "hf", "huggingface-cli", "wandb",
    "nvidia-smi", "npu-smi", "ulimit",
))  # fmt: skip


def is_inert(command: Command) -> bool:
    match command:
        case syntax.Simple(assignments=[], words=[Word(plain=name), *_] as words, redirects=redirects):
            writes_a_file = name == "echo" and any(redirect.operator != ">&" for redirect in redirects)
            return name in _INERT_COMMANDS and not writes_a_file and all(map(_assigns_nothing, words))
        case syntax.Block(commands) | syntax.Pipeline(commands):
            return all(map(is_inert, commands))
        case syntax.AndOr(first, rest):
            return is_inert(first) and all(is_inert(command) for _, command in rest)
        case syntax.If(branches, otherwise):
            return all(is_inert(block) for branch in branches for block in branch) and is_inert(
                otherwise or syntax.Block([])
            )
        case syntax.Case(_, arms):
            return all(is_inert(body) for _, body, _ in arms)
        case syntax.While(condition, _, body):
            return is_inert(condition) and is_inert(body)
        case syntax.Test(operator, _, tests):
            return operator != "=~" and all(map(is_inert, tests))
        case syntax.Calculation(expression):
            text = "".join(part.text for part in expression.parts if isinstance(part, Literal))
            for comparison in ("==", "!=", "<=", ">="):
                text = text.replace(comparison, "")
            return not any(operator in text for operator in ("=", "++", "--"))
    return False


def only_has_defaults(name: str, text: str) -> bool:
    """Whether each use is `X=${X:-}` or `${X:-y}`, so that a caller's value would only take a default's place."""
    for use in re.finditer(r"\$\{?(\w+)(:?-[\"']*\}?)?", text):
        if use[1] == name:
            before = text[text.rfind("\n", 0, use.start()) + 1 : use.start()]
            if not use[2] or (
                use[2].endswith("}") and not before.lstrip().removeprefix("export ").startswith(f"{name}=")
            ):
                return False
    return True


def _assigns_nothing(word: Word | syntax.Assignment) -> bool:
    return isinstance(word, Word) and not any(
        isinstance(part, Parameter) and "=" in part.operator for part in word.parts
    )
