"""The builtins that write and read streams: `echo`, `printf`, `read` and `mapfile`."""

import re

from verlc.core.unknown import is_unknown
from verlc.frontend.shell import assignments, quoting
from verlc.frontend.shell.evaluation import Stream, UnknownOutput
from verlc.frontend.shell.expansion import delimiter_of
from verlc.frontend.shell.state import Invocation, Shell
from verlc.frontend.shell.values import Value

_DIRECTIVE = r"(?s)%([-+ #0]*)(\*|[0-9]{0,9})(?:\.(\*|[0-9]{0,9}))?[hlL]*(.?)|[^%]+"


class _NotEvaluatedError(Exception):
    """The output depends on an unknown, or on a directive that is not imitated."""


def echo(shell: Shell, call: Invocation) -> int:
    texts, flags = call.arguments, ""
    while texts and re.fullmatch(r"-[neE]+", texts[0]):
        flags += texts.pop(0)
    shell.budget.check_text(sum(map(len, texts)))
    text, stopped = " ".join(texts), False
    if flags.rfind("e") > flags.rfind("E"):
        shell.budget.spend(text.count("\\"))
        text, stopped = quoting.decode_echoed(text)
    shell.write(text if stopped or "n" in flags else f"{text}\n")
    return 0


def printf(shell: Shell, call: Invocation) -> int:
    options, words = call.split_options(valued="v")
    if not words:
        return 2
    texts = [word.text for word in words]
    output: str | UnknownOutput
    try:
        output = _formatted(shell, texts[0], texts[:0:-1])
    except _NotEvaluatedError:
        output = UnknownOutput("printf", " ".join(map(shell.quote, ["printf", "--", *texts])), call.position)
    if "v" not in options:
        shell.write(output)
    else:
        text = output if isinstance(output, str) else shell.text_of([output])[:-1]
        assignments.set_variable(shell, options["v"], Value(text.partition("\0")[0], call.position), call.position)
    return 0


def _formatted(shell: Shell, template: str, stack: list[str]) -> str:
    """`stack` holds the arguments, last first. The template is reused until they run out."""
    output = ""
    while True:
        before = len(stack)
        for found in re.finditer(_DIRECTIVE, template):
            shell.budget.spend(2 + found[0].count("\\"))
            if found[4] is None:
                output += quoting.decode_quoted(found[0])
            else:
                output += "%" if found[4] == "%" else _converted(shell, found, stack)
            shell.budget.check_text(len(output))
        if len(stack) in (0, before):
            return output


def _converted(shell: Shell, directive: re.Match[str], stack: list[str]) -> str:
    flags, width, precision, kind = directive.groups()
    width, precision = (
        str(_integer(stack.pop() if stack else "")) if size == "*" else size for size in (width, precision)
    )
    shell.budget.check_text(max(abs(int(width or 0)), abs(int(precision or 0))))
    layout = f"%{flags}{width}" + ("" if precision is None or "-" in precision else f".{precision}")
    text = stack.pop() if stack else ""
    # An unknown passes through `%q` as it is, which is right once `eval` has read it back.
    if is_unknown(text) and (layout != "%" or kind not in ("s", "q")):
        raise _NotEvaluatedError
    if kind in ("s", "b", "c", "q"):
        return f"{layout}s" % _string(text, kind)
    if kind and kind in "diuoxX":
        number = _integer(text)
        return (layout + kind) % (number if kind in "di" else number % (1 << 64))
    if kind and kind in "eEfFgG" and re.fullmatch(r"(?:[-+]?[0-9]{0,20}\.?[0-9]{1,20}(?:[eE][-+]?[0-9]{1,2})?)?", text):
        return (layout + kind) % float(text or 0)
    raise _NotEvaluatedError


def _string(text: str, kind: str) -> str:
    if kind == "b":
        return quoting.decode_echoed(text)[0]
    if kind == "q" and not text.isprintable():
        raise _NotEvaluatedError
    if kind == "q":
        return re.sub(r"""[ !"$&'()*,;<>?[\\\]^`{|}]|^[#~]|(?<=[=:])~""", r"\\\g<0>", text) or "''"
    return text[:1] if kind == "c" else text


def _integer(text: str) -> int:
    if text[:1] in ("'", '"'):
        return ord(text[1:2] or "\0")
    found = re.fullmatch(r"\s*[-+]?(?:(0[xX][0-9a-fA-F]{1,15})|(0[0-7]{0,20})|[1-9][0-9]{0,17})", text or "0")
    if not found:
        raise _NotEvaluatedError
    return int(found[0], 16 if found[1] else 8 if found[2] else 10)


def producer(shell: Shell, stream: Stream) -> str:
    """A command that prints what `stream` holds."""
    if len(stream) == 1 and isinstance(stream[0], UnknownOutput):
        return stream[0].command
    text = shell.text_of(stream)
    return f"printf '%s\\n' {shell.quote(text[:-1])}" if text.endswith("\n") else f"printf %s {shell.quote(text)}"


def _input(shell: Shell, options: dict[str, str], call: Invocation) -> Stream:
    descriptor = int(options["u"][:9]) if options.get("u", "").isdecimal() else 0
    return shell.streams.get(descriptor, [UnknownOutput("input", "cat", call.position)])


def _take_line(shell: Shell, stream: Stream, options: dict[str, str]) -> tuple[str, bool]:
    """The next line, and whether a delimiter ended it."""
    text = shell.text_of(stream)
    delimiter = options.get("d", "\n")[:1] or "\0"
    unit = f"[^{re.escape(delimiter)}]" if "r" in options else rf"\\.|[^{re.escape(delimiter)}]"
    count = options.get("n") or options.get("N") or ""
    repeat = f"{{0,{count[:6]}}}" if count.isdecimal() and not is_unknown(text) else "*"
    found = re.match(f"(?s)(?:{unit}){repeat}", text)
    line = found[0] if found else ""
    shell.budget.spend(4 + len(line) // 32)
    ended = text.startswith(delimiter, len(line))
    stream[:] = [text[len(line) + ended :]]
    shell.evaluation.changes += bool(text)
    return line, ended or str(len(line)) == count


def _split_line(shell: Shell, line: str, count: int | None, *, raw: bool) -> list[str]:
    """At most `count` fields, of which the last holds the rest of the line."""
    separators = shell.variables.text("IFS", " \t\n")
    blanks = "".join(set(separators) & set(" \t\n"))
    # Delimiters are sought in a copy in which escaped characters are blanked out.
    masked = (line if raw else re.sub(r"(?s)\\.", "\0\0", line)).rstrip(blanks)
    start = len(masked) - len(masked.lstrip(blanks))
    spans = []
    for found in delimiter_of(separators).finditer(masked, start):
        shell.budget.spend()
        if not found["unknown"]:
            spans.append((start, found.start()))
            start = found.end()
    if start < len(masked):
        spans.append((start, len(masked)))
    if count is not None and len(spans) > count:
        spans[count - 1 :] = [(spans[count - 1][0], len(masked))]
    return [line[begin:end] if raw else _unescaped(line[begin:end]) for begin, end in spans]


def _unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(?:\n|(.)|\Z)", r"\1", text)


def read(shell: Shell, call: Invocation) -> int:
    options, words = call.split_options(valued="adinNptu")
    stream = _input(shell, options, call)
    names = [word.text for word in words]
    source = producer(shell, stream) if any(isinstance(chunk, UnknownOutput) for chunk in stream) else None
    line, ended = _take_line(shell, stream, options)
    separators = shell.variables.text("IFS", " \t\n")
    splits = bool(separators) and ("a" in options or len(names) > 1)
    read_command = f"IFS={shell.quote(separators)} read -r" if separators != " \t\n" else "read -r"
    feed = f"< <({source})" if source else f"<<< {shell.quote(line)}"
    if "a" in options:
        fields = [Value(text, call.position) for text in _split_line(shell, line, None, raw="r" in options)]
        if is_unknown(line):
            fields = [Value(line, call.position, spread=f"{read_command} -a v {feed}")]
        assignments.set_variable(shell, options["a"], list(fields), call.position)
        return int(not ended)
    if is_unknown(line) and splits:
        targets = " ".join(f"v{index}" for index in range(len(names)))
        commands = [f'$({read_command} {targets} {feed}; printf %s "$v{index}")' for index in range(len(names))]
        texts = [shell.unknown(name, command) for name, command in zip(names, commands, strict=True)]
    elif names:
        texts = _split_line(shell, line, len(names), raw="r" in options)
    else:
        texts = [line if "r" in options else _unescaped(line)]
    for index, name in enumerate(names or ["REPLY"]):
        assignments.set_variable(shell, name, Value("".join(texts[index : index + 1]), call.position), call.position)
    shell.evaluation.guesses += source is not None or 0 not in shell.streams
    return int(not ended)


def mapfile(shell: Shell, call: Invocation) -> int:
    options, words = call.split_options(valued="dnOsuCc")
    stream = _input(shell, options, call)
    text = shell.text_of(stream)
    if is_unknown(text):
        lines = [Value(text.rstrip("\n"), call.position, spread=f"mapfile -t v < <({producer(shell, stream)})")]
    else:
        delimiter = options.get("d", "\n")[:1] or "\0"
        *ended, last = text.split(delimiter)
        shell.budget.spend(len(ended))
        kept = "" if "t" in options or delimiter == "\0" else delimiter
        skip, count = (int(options[key][:9]) if options.get(key, "").isdecimal() else 0 for key in "sn")
        texts = [line + kept for line in ended] + [last] * bool(last)
        lines = [Value(line, call.position) for line in texts[skip:][: count or None]]
    stream.clear()
    assignments.set_variable(shell, words[0].text if words else "MAPFILE", list(lines), call.position)
    return 0
