"""`echo` and `printf`."""

import re

from verlc.core.unknown import is_unknown
from verlc.frontend.shell import assignments, escapes
from verlc.frontend.shell.evaluation import UnknownOutput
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
        text, stopped = escapes.decode_echoed(text)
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
                output += escapes.decode_quoted(found[0])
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
        return escapes.decode_echoed(text)[0]
    if kind == "q" and not text.isprintable():
        raise _NotEvaluatedError
    if kind == "q":
        return re.sub(r"""[ !"$&'()*,;<>?[\\\]^`{|}]|^[#~]|(?<=[=:])~""", r"\\\g<0>", text) or "''"
    return text[:1] if kind == "c" else text


def _integer(text: str) -> int:
    if text[:1] in ("'", '"'):
        return ord(text[1:2] or "\0")
    if not (
        found := re.fullmatch(r"\s*[-+]?(?:(0[xX][0-9a-fA-F]{1,15})|(0[0-7]{0,20})|[1-9][0-9]{0,17})", text or "0")
    ):
        raise _NotEvaluatedError
    return int(found[0], 16 if found[1] else 8 if found[2] else 10)
