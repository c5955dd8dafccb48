"""Tells from the syntax alone that a branch cannot change a launch, so that its other arm need not be evaluated."""

import re

from verlc.frontend.shell import syntax
from verlc.frontend.shell.syntax import Command, Literal, Parameter, ShellWord

_HARMLESS_COMMANDS = frozenset((
    ":", "[", "test", "true", "echo", "exit", "sleep", "mkdir", "rm", "cp", "mv", "ln", "touch", "chmod", "ls", "ps",
    "grep", "kill", "pkill", "pgrep", "pip", "pip3", "wget", "curl", "git", "hf", "huggingface-cli", "wandb",
    "nvidia-smi", "npu-smi", "ulimit",
))  # fmt: skip


def has_no_effect(command: Command) -> bool:
    match command:
        case syntax.Simple(assignments=[], words=[ShellWord(plain=name), *_] as words, redirects=redirects):
            writes_a_file = name == "echo" and any(redirect.operator != ">&" for redirect in redirects)
            return name in _HARMLESS_COMMANDS and not writes_a_file and all(map(_assigns_nothing, words))
        case syntax.Block(commands) | syntax.Pipeline(commands):
            return all(map(has_no_effect, commands))
        case syntax.AndOr(first, rest):
            return has_no_effect(first) and all(has_no_effect(command) for _, command in rest)
        case syntax.If(branches, otherwise):
            return all(has_no_effect(block) for branch in (*branches, [otherwise]) for block in branch if block)
        case syntax.Case(_, arms):
            return all(has_no_effect(body) for _, body, _ in arms)
        case syntax.While(condition, _, body):
            return has_no_effect(condition) and has_no_effect(body)
        case syntax.Test(operator, _, tests):
            return operator != "=~" and all(map(has_no_effect, tests))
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


def _assigns_nothing(word: ShellWord | syntax.Assignment) -> bool:
    return isinstance(word, ShellWord) and not any(
        isinstance(part, Parameter) and "=" in part.operator for part in word.parts
    )
