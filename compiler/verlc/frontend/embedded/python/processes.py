"""The calls that start a command, and the files that a program writes for one."""

import builtins
import re
import sys
from collections.abc import Sequence
from typing import Any

from verlc.frontend.embedded import TRAINER_MODULE, commands, templates
from verlc.frontend.embedded.located import Located, substituted
from verlc.frontend.embedded.python.objects import Instance, Native, Raised, Unknown, has_unknown_length
from verlc.frontend.embedded.python.scope import Scope
from verlc.frontend.embedded.python.source import ONLY_SHOWS
from verlc.frontend.launch import TRAINER_OVERRIDE, TRAINER_SECTIONS
from verlc.frontend.shell.evaluation import HereDocument
from verlc.frontend.shell.state import Shell

_MAX_DEPTH = 8
_FIELD = rf"{templates.TOKEN}|(?<!\$)\{{[\w.]*\}}|%(?:\(\w+\))?[sd]\b"
_COMMAND_KEYWORDS = ("entrypoint", "command", "cmd", "run", "bash_command")
_PYTHONS_OWN = sys.stdlib_module_names | set(dir(builtins))
_KEY = rf"[+~]*(?:{'|'.join(TRAINER_SECTIONS)})\.\w"
_STARTS_A_TRAINER = (
    rf"(?ms)^[ \t]*(?:\S+=\S* +)*(?:\S*python|torchrun|accelerate|ray |srun|uv |conda |docker |bash |cd |__UNKNOWN_)"
    rf".*?(?:{TRAINER_MODULE}|\s[+~]*{TRAINER_OVERRIDE})"
)


def _child(scope: Scope, folder: Any = None, variables: Any = None) -> Shell:
    child = scope.shell.fork()
    child.arguments, child.shifted = [], None
    for given in (scope.program.system["environ"], variables if isinstance(variables, dict) else {}):
        known = {name: scope.text(value) for name, value in given.items() if isinstance(name, str)}
        commands.export(child, known, scope.position)
    if folder is not None:
        child.directory = child.path(str(scope.text(folder)))
    return child


def start(scope: Scope, command: Any, folder: Any = None, variables: Any = None, text: Any = None) -> None:
    """A list is a program's words, and a string is for a shell. `text` is the standard input."""
    words = [scope.text(word) for word in command] if isinstance(command, (list, tuple)) else None
    whole = scope.text(command) if words is None else " ".join(words)
    is_unknown = isinstance(command[0] if words else command, Unknown) and len(words or ()) < 2
    if is_unknown or not (commands.may_matter(whole) or text is not None):
        return
    child = _child(scope, folder, variables)
    if isinstance(text, str):
        child.streams[0] = [_document(scope.text(text))]
    with scope.testing(matters=True):
        if words is None:
            commands.run_text(child, whole, scope.position)
        else:
            commands.run_words(child, words, scope.position)


def run(scope: Scope, args: Any, *_: Any, **options: Any) -> Instance:
    """`subprocess.run` and its like. The process is taken to succeed."""
    if options.get("shell") is True and isinstance(args, (list, tuple)):
        args = args[0]
    start(scope, args, options.get("cwd"), options.get("env"), options.get("input"))
    succeeds = Native(lambda *_, **__: 0)
    return Instance({"returncode": 0, "wait": succeeds, "poll": succeeds})


def status_of(scope: Scope, *arguments: Any, **options: Any) -> int:
    run(scope, *arguments, **options)
    return 0


def output_of(scope: Scope, *arguments: Any, **options: Any) -> Unknown:
    run(scope, *arguments, **options)
    return Unknown("output")


def replace_process(scope: Scope, program: Any, words: Any, variables: Any = None) -> None:
    """`os.execvp` and its like."""
    start(scope, [program, *scope.items(words)[1:]], None, variables)
    raise Raised(0, exits=True)


def run_module(scope: Scope, module: Any, *_: Any, **__: Any) -> Unknown:
    """`runpy.run_module`, or a call of a trainer's `main`, which reads `sys.argv`."""
    start(scope, ["python3", "-m", module, *scope.items(scope.program.system["argv"])[1:]])
    return Unknown("globals")


def call_unknown(scope: Scope, callee: Unknown, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """A scheduler's client takes the command as an argument, as Ray's `submit_job(entrypoint=...)` does."""
    if callee.is_imported and not arguments and (main := re.fullmatch(rf"({TRAINER_MODULE})\.main", callee.name)):
        run_module(scope, main[1])
    elif re.search(ONLY_SHOWS, callee.name):
        return
    elif command := next((keywords[name] for name in _COMMAND_KEYWORDS if name in keywords), None):
        runtime = keywords.get("runtime_env")
        variables = runtime.get("env_vars") if isinstance(runtime, dict) else keywords.get("envs", keywords.get("env"))
        more = keywords.get("args", keywords.get("arguments"))
        is_split = isinstance(command, list) and more is not None
        start(scope, [*command, *scope.items(more)] if is_split else command, None, variables)
    else:
        hand_on(scope, arguments, _MAX_DEPTH)
        for value in (*arguments, *keywords.values()):
            hand_on(scope, value)
            if callee.name.partition(".")[0] not in _PYTHONS_OWN:
                _may_have_grown(value)


def _may_have_grown(value: Any) -> None:
    """A function that cannot be read may add to the overrides that it is given."""
    has_overrides = isinstance(value, (list, dict)) and any(re.match(_KEY, str(item)[:200]) for item in value)
    if has_overrides and not has_unknown_length(value):
        more = Unknown("more_overrides", is_many=True)
        if isinstance(value, list):
            value.append(more)
        else:
            value[more] = Unknown("value")


def hand_on(scope: Scope, value: Any, depth: int = 0) -> None:
    """Notes a command whose fate is not seen. It is checked if nothing else is launched."""
    words = value if isinstance(value, (list, tuple)) else list(value.values()) if isinstance(value, dict) else [value]
    for inner in words if depth < _MAX_DEPTH else ():
        if isinstance(inner, (list, tuple, dict)) or isinstance(value, dict):
            scope.shell.budget.spend()
            hand_on(scope, inner, depth + 1)
    if not isinstance(value, dict) and any(isinstance(word, str) and "." in word for word in words):
        text = " ".join(scope.text(word) for word in words if not isinstance(word, (list, tuple, dict)))
        if re.search(_STARTS_A_TRAINER, text) and "```" not in text and (len(words) > 1 or isinstance(value, str)):
            scope.program.handed_on.append(value if isinstance(value, str) else list(value))


def start_handed_on(scope: Scope) -> None:
    """Whoever gets such a command may add to it, unless it is a whole script. Text may still be a template."""
    more, diagnostics = Unknown("more_overrides"), scope.shell.evaluation.analysis.diagnostics
    reported = len(diagnostics)
    for command in scope.program.handed_on:
        if not isinstance(command, str):
            start(scope, [*command, more])
        elif re.search(r"(?m)^\s*(?:apiVersion|run|command|entrypoint): ", command):
            from verlc.frontend.embedded.tasks import run_manifest  # It loads the YAML parser.

            run_manifest(scope.shell, scope.text(command).as_value(scope.position))
        else:
            text = substituted(
                _FIELD, lambda _: scope.text(Unknown("value")), templates.with_tokens(scope.text(command))[0]
            )
            start(scope, text if "\n" in text else scope.joined([text, more], " "))
    # Nothing says for sure that the text was meant for bash.
    diagnostics[reported:] = [found for found in diagnostics[reported:] if found.code != "shell-syntax"]


def _document(text: Located) -> HereDocument:
    document = HereDocument(text)
    document.value = text.as_value()
    return document


def write(scope: Scope, path: Any, text: Any, *, appends: bool = False) -> None:
    """Nothing is written: the text is kept for a command that may run the file."""
    files, name = scope.shell.evaluation.files, scope.shell.path(str(scope.text(path)))
    before = [chunk for chunk in files.get(name, ()) if isinstance(chunk, HereDocument)] if appends else []
    files[name] = [*before, _document(scope.text(text))]
    hand_on(scope, text)


def open_file(scope: Scope, file: Any, mode: Any = "r", *_: Any, **__: Any) -> Instance:
    if isinstance(mode, str) and "w" in mode:
        write(scope, file, "")
    add = Native(lambda inner, text: write(inner, file, text, appends=True))
    add_lines = Native(lambda inner, lines: add.function(inner, inner.joined(inner.items(lines))))
    return Instance({"name": file, "write": add, "writelines": add_lines})
