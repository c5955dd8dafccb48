"""The calls that start a command, and the files that a program writes for one."""

import re
from collections.abc import Sequence
from typing import Any

from verlc.frontend.embedded import TRAINER_MODULE, commands
from verlc.frontend.embedded.located import Located
from verlc.frontend.embedded.python.objects import Instance, Native, Raised, Unknown
from verlc.frontend.embedded.python.scope import Scope
from verlc.frontend.launch import TRAINER_OVERRIDE
from verlc.frontend.shell.evaluation import HereDocument
from verlc.frontend.shell.state import Shell

_COMMAND_KEYWORDS = ("entrypoint", "command", "cmd", "run", "bash_command")
_ONLY_SHOWS = r"(?i)print|log|echo|debug|info|warn|error|exception|dump|add_argument|match|search|compile|patch|assert"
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
    elif command := next((keywords[name] for name in _COMMAND_KEYWORDS if name in keywords), None):
        runtime = keywords.get("runtime_env")
        variables = runtime.get("env_vars") if isinstance(runtime, dict) else keywords.get("envs", keywords.get("env"))
        more = keywords.get("args", keywords.get("arguments"))
        is_split = isinstance(command, list) and more is not None
        start(scope, [*command, *scope.items(more)] if is_split else command, None, variables)
    elif not re.search(_ONLY_SHOWS, callee.name):
        for value in (*arguments, *keywords.values(), arguments):
            hand_on(scope, value)


def hand_on(scope: Scope, value: Any) -> None:
    """Notes a command whose fate is not seen. It is checked if nothing else is launched."""
    words = value if isinstance(value, (list, tuple)) else [value]
    if any(isinstance(word, str) and "." in word for word in words):
        text = " ".join(scope.text(word) for word in words if not isinstance(word, (list, tuple, dict)))
        if re.search(_STARTS_A_TRAINER, text) and (len(words) > 1 or isinstance(value, str)):
            scope.program.handed_on.append((value, scope.position))


def start_handed_on(scope: Scope) -> None:
    """Whoever gets such a command may add to it, unless it is a whole script."""
    more = Unknown("more_overrides")
    for command, _ in scope.program.handed_on:
        if not isinstance(command, str):
            start(scope, [*command, more])
        else:
            start(scope, command if "\n" in command else scope.joined([command, more], " "))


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
