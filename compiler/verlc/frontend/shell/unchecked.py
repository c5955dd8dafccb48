"""What could not be read, and whether it may hide a launch or overrides."""

import posixpath
import re

from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.launch import TRAINER_OVERRIDE
from verlc.frontend.shell import quoting
from verlc.frontend.shell.decisions import Question
from verlc.frontend.shell.evaluation import ScriptEvaluation
from verlc.frontend.shell.state import Invocation, Shell
from verlc.frontend.shell.values import Value

UNCHECKED = Rule(
    "unchecked-script",
    "warning",
    """A part of the script cannot be read, and may hide a launch or overrides.

    A part of the script cannot be read: a file that is not on this machine, `eval` of unknown text, or a command
    that is given to an unknown program. It may start a trainer or set overrides that verlc does not see.""",
)

_SETS_UP_TOOLS = (
    r"activate|conda|mamba|bashrc|zshrc|profile\b|set_?env|setvars|[-_.]env\b|(?:^|/)env(?:[-_.][\w.-]*)?$|^/etc/|/Ascend/"
    r"|/\.\w+/|module|lmod|spack|\bhook\b|\binit\b|ssh-agent|getopt|prox(?:y|ies)|network_turbo|secret"
)
_TRAINER_WORD = (
    f"[+~]*{TRAINER_OVERRIDE}"
    r"|(?s:.*)(?:^|\s)-m\s+(?:verl\.trainer\.|recipe\.[\w.]*main)|verl\.trainer\.[\w.]+$"
)
_ONLY_MENTIONS = frozenset(
    ("awk", "egrep", "grep", "logger", "mkdir", "pgrep", "pkill", "ps", "rg", "sed", "tee", "touch")
)
_CHECK_THE_PATH = (
    "check the path; if it is right on the cluster, lint there or give the variables that it needs with `--env`"
)
_WRITE_THE_COMMAND = "write the launch command in the script, or pass its overrides to `verlc lint --`"


def sets_up_tools(shell: Shell, text: str) -> bool:
    """Whether a file or command is by its name the kind that sets paths and credentials, not a job's options."""
    return re.search(_SETS_UP_TOOLS, shell.unknowns.restore(text[-300:])[-300:]) is not None


def unread_script(shell: Shell, name: Value, position: Position) -> None:
    add(shell, position, f"{_unread(shell, name)}, so what it launches went unchecked", _CHECK_THE_PATH)


def unread_source(shell: Shell, name: Value, position: Position) -> None:
    shell.evaluation.note_unread_code(f"`{shell.describe(name.text)}` cannot be read", position)
    # A file that is sourced only if it exists holds one machine's own settings.
    exists = Question("exists", shell.expression(shell.path(name.text)))
    is_optional = shell.evaluation.off_likely_path and exists in shell.evaluation.decisions.fixed
    if not is_optional and not sets_up_tools(shell, name.text):
        add(shell, position, f"{_unread(shell, name)}, so what it sets or launches went unchecked", _CHECK_THE_PATH)


def unknown_code(shell: Shell, code: str, position: Position) -> None:
    if not sets_up_tools(shell, code):
        message = f"the code in `{shell.describe(code)}` is unknown, so what it sets or launches went unchecked"
        # After the launch it sets nothing, and what the caller's variable holds is the caller's to check.
        is_the_callers = shell.evaluation.analysis.launches and quoting.variable_of(shell.unknowns.get(code, ""))
        add(shell, position, message, certain=not is_the_callers)


def unknown_program(shell: Shell, call: Invocation, name: str) -> None:
    """`name` is the program's, in a form that is safe to show."""
    dotted = (word.text[:2000] for word in call.words if "." in word.text)
    if name not in _ONLY_MENTIONS and any(re.match(_TRAINER_WORD, text) for text in dotted):
        shell.evaluation.trains = True
        subject = shell.describe(call.name) if is_unknown(call.name) and " " not in call.name else name
        cause = f"`{subject}` is given a trainer's arguments in a way that verlc cannot follow"
        add(shell, call.position, f"{cause}, so they went unchecked")
    elif call.name in shell.unknowns or (call.name.startswith(("./", "../")) and not call.name.endswith(".py")):
        message = f"what `{shell.describe(call.name)}` runs is unknown, so any launch in it went unchecked"
        add(shell, call.position, message, certain=False)


def inline_python(shell: Shell, position: Position) -> None:
    add(shell, position, "this Python code uses verl's trainer, and what it passes went unchecked", certain=False)


def unknown_overrides(shell: Shell, word: Value, position: Position) -> None:
    """A word of a launch that is nothing but an unknown. One that the caller gives is the caller's to check."""
    if not PLACEHOLDER.fullmatch(word.text) or any(certain for _, certain in shell.evaluation.unchecked):
        return
    expression = shell.unknowns.get(word.text, "")
    if re.match(r"\$\([^(]", expression) or (shell.evaluation.unread_source and expression.endswith("[@]}")):
        shown = quoting.variable_of(expression.replace("[@]", "")) or shell.describe(word.text)
        add(shell, position, f"`{shown}` is unknown, so the overrides in it went unchecked")


def warnings(evaluation: ScriptEvaluation) -> list[Diagnostic]:
    """One for each place or cause. In a script that trains, a command that is merely unknown is taken for a tool."""
    all_matter = not (evaluation.trains or evaluation.off_likely_path)
    by_place = {found.position: found for found, certain in reversed(evaluation.unchecked) if certain or all_matter}
    return list({diagnostic.message: diagnostic for diagnostic in by_place.values()}.values())[::-1]


def _unread(shell: Shell, name: Value) -> str:
    cause = "depends on an unknown" if is_unknown(name.text) else "cannot be read here"
    path = name.text if is_unknown(name.text) else posixpath.normpath(name.text)
    return f"`{shell.describe(path.removeprefix(f'{shell.evaluation.script.directory}/'))}` {cause}"


def add(
    shell: Shell, position: Position, message: str, remedy: str = _WRITE_THE_COMMAND, *, certain: bool = True
) -> None:
    shell.evaluation.unchecked.append((UNCHECKED.at(position, message, help=remedy), certain))
