"""What the evaluator reports about a script."""

import re
from collections.abc import Sequence

from verlc.core.diagnostics import Rule, Severity
from verlc.core.source import Position, Source
from verlc.frontend.shell import quoting
from verlc.frontend.shell.evaluation import ScriptEvaluation
from verlc.frontend.shell.state import Shell, Stop
from verlc.frontend.shell.syntax import Command, Parameter, ShellWord, Simple
from verlc.frontend.shell.values import Piece, Value

SYNTAX_ERROR = Rule(
    "shell-syntax",
    "error",
    """Bash cannot parse the script.

    Bash cannot parse the script: a quote or bracket is left open, or an `if` lacks its `fi`. It runs the commands
    before the fault and then stops.""",
)
EXPANSION_ERROR = Rule(
    "shell-expansion",
    "error",
    """An expansion or assignment fails, so bash drops the command.

    Bash fails while it works out a word or an assignment, and drops the command. The usual cause is a fraction in
    `$((...))`, which knows whole numbers only.""",
)
UNSET_VARIABLE = Rule(
    "unset-variable",
    "error",
    """The script stops at a variable that it needs and that is not set.

    `set -u` or `${NAME:?}` stops the script at a variable that is not set. By default verlc assumes that the caller
    may set any variable; with `--inherit-env` it knows which are.""",
)
EARLY_EXIT = Rule(
    "early-exit",
    "error",
    """The script exits before it launches anything.

    With the variables and arguments that verlc knows of, the script exits before it starts a trainer. If it expects
    something from its caller, pass that with `--env NAME=VALUE` or after `--`.""",
)
CRLF = Rule(
    "crlf-line-endings",
    "error",
    """The script has Windows line endings, which bash takes as part of each line.

    Bash does not know Windows line endings. The carriage return becomes part of each line's last word, and a
    backslash before it continues nothing, so the trainer gets no overrides. The rest of the script is checked as if
    it had Unix line endings.""",
)
BYTE_ORDER_MARK = Rule(
    "byte-order-mark",
    "error",
    """The script starts with a byte-order mark, which breaks line 1.

    Some editors start a UTF-8 file with an invisible mark. Bash takes it as part of the first word, so a `#!` line
    is not recognised and a first command is not found. The rest of the script is checked as if the mark were gone.""",
)
BROKEN_CONTINUATION = Rule(
    "broken-continuation",
    "error",
    r"""A command ends early, so bash runs the overrides below it as a command.

    A command goes on to the next line only if its line ends in `\`. A comment, a blank line or a space after the
    backslash ends it. The trainer then starts without the remaining overrides, and bash complains about them only
    when training is over.""",
)
RAY_SEPARATOR = Rule(
    "missing-ray-separator",
    "error",
    """Without `--`, `ray job submit` takes the entry point's options for its own.

    `ray job submit` reads every word that starts with a dash as its own option, until it meets `--`. Without that it
    refuses the `-m` of `python3 -m`, and nothing is submitted.""",
)
RAY_VERSIONS = "Ray is 2.56 or later", "Ray is older than 2.56, so that a second shell reads the command"

_OVERRIDE = r"[+~]{0,2}([A-Za-z_][\w/@-]*(?:\.[\w/@-]+)+)=|[+~]{1,2}([A-Za-z_][\w./@-]*)(?:=|$)"
_MAX_QUOTED = 240


def clean_text(source: Source, evaluation: ScriptEvaluation) -> str:
    """The text as its author meant it, at the same lines and columns. Reports what bash would make of the rest."""
    text = source.text
    if text.startswith("\ufeff"):
        text = f" {text[1:]}"
        harmless = text.split("\n", 1)[0].strip()[:1] in ("#", "")
        effect = "hides the `#!` line and makes bash run it as a command" if text.startswith(" #!") else "breaks line 1"
        message, remedy = f"the file starts with a byte-order mark, which {effect}", "save it as UTF-8 without a BOM"
        start = Position(source.name, 1, 1)
        evaluation.report(BYTE_ORDER_MARK.at(start, message, help=remedy, severity="warning" if harmless else None))
    if "\r" not in text:
        return text
    if "\n" not in text:
        text = text.replace("\r", "\r\n")
        evaluation.analysis.sources[source.name] = Source(source.name, text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.endswith("\r") and (not line.lstrip().startswith("#") or (number == 1 and "#!" in line)):
            message = "lines end in a carriage return (CRLF), which bash keeps: "
            message += "it becomes part of each line's last word, and a `\\` before it continues nothing"
            remedy = "save the file with LF line endings, for example with `dos2unix`"
            evaluation.report(CRLF.at(Position(source.name, number, len(line)), message, help=remedy))
            break
    return text.replace("\r\n", "\n")


def unset_variable(shell: Shell, name: str, position: Position, demand: str | None = None) -> Stop:
    """`demand` is the message of `${X:?...}`; without it the cause is `set -u`."""
    subject = f"argument `${name}`" if name.isdigit() else f"`{name}`"
    if demand is None:
        message = f"{subject} is not set, and `set -u` stops the script here"
    else:
        said = f": `{shell.describe(demand)[:_MAX_QUOTED]}`" if demand.strip() else ""
        message = f"{subject} has no value, and the script stops here without one{said}"
    remedy = "give the script's arguments after `--`"
    if not name.isdigit():
        remedy = f"set it before this line, or pass `--env {name}=VALUE` if the caller sets it"
    # Off the likely path, `${X:?}` is a guard like any other.
    if demand is None or not shell.evaluation.off_likely_path:
        shell.evaluation.report(UNSET_VARIABLE.at(position, message, keys=[name], help=remedy))
    shell.evaluation.decisions.note_exit()
    return Stop(1)


def early_exit(shell: Shell, status: int, position: Position, *, errexit: bool = False) -> Stop:
    shell.evaluation.decisions.note_exit()
    message = f"the script exits on line {position.line} before it launches anything"
    if errexit:
        message += f": this command ends with status {status} under `set -e`"
    echoed = "".join(chunk for chunk in shell.evaluation.terminal[-8:] if isinstance(chunk, str))
    if said := shell.describe(echoed):
        message += f", after printing `{said[:_MAX_QUOTED]}{'...' * (len(said) > _MAX_QUOTED)}`"
    remedy = "if it needs arguments or variables, give them after `--` or with `--env NAME=VALUE`"
    return Stop(status, EARLY_EXIT.at(position, message, help=None if errexit else remedy))


def check_ray_separator(shell: Shell, entry: Sequence[Value]) -> None:
    if option := next((word for word in entry if re.match(r"-[-A-Za-z]", word.text)), None):
        message = f"`ray job submit` takes `{option.text.partition('=')[0]}` for an option of its own, and refuses it"
        shell.evaluation.report(RAY_SEPARATOR.at(option.position, message, help="put `--` before the entry point"))


def equality(expression: str, value: str) -> tuple[str, str]:
    """How to say that an unknown is not, or is, a value."""
    subject = quoting.named(expression)
    is_secret = re.search(r"(?i)key\b|token\b|secret|passw|bearer", expression)
    shown = "the value that it is compared with" if is_secret else f"`{' '.join(value.split())[:40]}`"
    return f"{subject} is not {shown}", f"{subject} is {shown}"


def override_key(text: str) -> str | None:
    found = re.match(_OVERRIDE, text)
    return found and (found[1] or found[2])


def is_stray(command_name: str) -> bool:
    """Whether a word can only have been meant as an argument of the command above."""
    return command_name.startswith("--") or override_key(command_name) is not None


def broken_continuation(evaluation: ScriptEvaluation, texts: Sequence[str], position: Position) -> None:
    keys = [key for text in texts if (key := override_key(text))] or [texts[0].partition("=")[0]]
    cause, remedy, position = _find_break(evaluation, position)
    others = len(set(keys)) - 1
    lost = f"`{keys[0]}` and {others} more never reach" if others else f"`{keys[0]}` never reaches"
    evaluation.report(BROKEN_CONTINUATION.at(position, f"{cause}, so {lost} the trainer", keys=keys, help=remedy))


def report_lost_overrides(shell: Shell, following: list[Command]) -> None:
    """After `exec`, bash never reaches what a broken continuation has cut off, but it is lost all the same."""
    match following:
        case [Simple(words=[ShellWord(parts=[Piece(text=name), *_]), *_] as words, position=position)]:
            if is_stray(name):
                starts = [word.parts[0] for word in words if isinstance(word, ShellWord) and word.parts]
                texts = [start.text for start in starts if isinstance(start, Piece)]
                broken_continuation(shell.evaluation, texts, position)
        case [Simple() as command]:
            report_cut_off(shell, command)


def report_cut_off(shell: Shell, command: Simple) -> bool:
    """A command such as `"$@"`, empty or unknown here, may be the end of the launch above it. Whether it is."""
    match command:
        case Simple([], [ShellWord(parts=[Parameter() as part]), *_], _, stray) if shell.evaluation.analysis.launches:
            lines = shell.evaluation.source(stray.file).lines[: stray.line]
        case _:
            return False
    shell.budget.spend(len(lines) // 16)
    above = [number for number, line in enumerate(lines[:-1]) if line.strip()[:1] not in ("#", "")]
    if not above or lines[-1][: stray.column - 1].strip():
        return False
    first = last = above[-1]
    while first and lines[first - 1].endswith("\\"):
        first -= 1
    launch = shell.evaluation.analysis.launches[-1]
    places = (launch.position, *(word.position for word in launch.words))
    if not any(place and place.file == stray.file and first < place.line <= last + 1 for place in places):
        return False
    is_list = part.name in ("@", "*") or (part.subscript is not None and part.subscript.plain in ("@", "*"))
    is_indented = stray.column - 1 > len(lines[first]) - len(lines[first].lstrip())
    was_continued = re.search(r"\\\s*(?:#.*)?$", lines[last]) is not None
    if re.search(r"[;&|)] *$|\b(?:then|do)$", lines[last]) or is_list + is_indented + was_continued < 2:
        return False
    cause, remedy, position = _find_break(shell.evaluation, stray)
    lost = "the script's arguments never reach" if part.name in ("@", "*") else f"`{part.name}` never reaches"
    # An escaped blank is a word, which upstream refuses. Otherwise nothing is lost as long as the list is empty.
    severity: Severity = "error" if re.search(r"\\\s+(?:#|$)", lines[last]) else "warning"
    message = f"{cause}, so {lost} the trainer"
    shell.evaluation.report(BROKEN_CONTINUATION.at(position, message, help=remedy, severity=severity))
    return True


def _find_break(evaluation: ScriptEvaluation, stray: Position) -> tuple[str, str, Position]:
    """The cause, the remedy and the place, from the lines above the stray word."""
    source = evaluation.source(stray.file)
    lines = [line.removesuffix("\r") for line in source.text.split("\n")[: stray.line]]
    evaluation.budget.spend(len(source.text) // 512)
    code = [number for number, line in enumerate(lines[:-1], 1) if line.strip()[:1] not in ("#", "")]
    if not code or lines[-1][: stray.column - 1].strip():
        return "bash runs this override as a command", "make it an argument of the launch command", stray
    number = code[-1]
    line = lines[number - 1]
    comment = "move the comment above the command, or keep the overrides in an array, where comments are safe"
    if blank := re.search(r"\\[ \t\xa0]+(#|$)", line):
        position = Position(stray.file, number, blank.start() + 1, len(line) - blank.start())
        if blank[1]:
            return "a comment after the backslash ends the command", comment, position
        space = "no-break space (U+00A0)" if "\xa0" in blank[0] else "space"
        return f"a {space} after the backslash ends the command", "delete the space", position
    if not line.endswith("\\") or " #" in line:
        position = Position(stray.file, number, len(line.rstrip()))
        if " #" in line:
            return "the comment on this line ends the command", comment, position
        return "the command ends on this line, which has no backslash", "end the line with ` \\`", position
    gap = lines[number]
    position = Position(stray.file, number + 1, len(gap) - len(gap.lstrip()) + 1, len(gap.strip()) or 1)
    if gap.strip():
        return "this comment ends the command", comment, position
    return "this blank line ends the command", "delete the blank line", position
