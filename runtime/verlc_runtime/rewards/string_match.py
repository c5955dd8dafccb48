"""verl's scores for MATH and for DAPO, which compare answers as normalised text. Order matters in every table."""

import re
from collections.abc import Iterable
from typing import Any

from verlc_runtime.rewards.answers import answer_text, last_boxed

ENDING_READ = 300
BOX_ENDING_READ = 100
NO_ANSWER = "[INVALID]"
UNIT = "\\text{ "
MATH_REWRITES = {
    **dict.fromkeys(["\n", "\\!"], ""),
    "\\\\": "\\",
    **dict.fromkeys(["tfrac", "dfrac"], "frac"),
    **dict.fromkeys(["\\left", "\\right", "^{\\circ}", "^\\circ", "\\$"], ""),
}
MATH_LATER_REWRITES = {"\\\\%": "", "\\%": "", " .": " 0.", "{.": "{0."}
DAPO_NOUNS = (
    "square ways integers dollars mph inches hours km units \\ldots sue points feet minutes digits cents degrees cm gm "
    "pounds meters meals edges students childrentickets multiples"
)
DAPO_REWRITES = {
    **dict.fromkeys(["an ", "a "], ""),
    ".$": "$",
    **dict.fromkeys(["\\$", "\\ ", " "], ""),
    "mbox": "text",
    **dict.fromkeys([",\\text{and}", "\\text{and}"], ","),
    "\\text{m}": "\\text{}",
    **dict.fromkeys(DAPO_NOUNS.split(), ""),
    **{f"\\text{rest}": "" for rest in ("{s}", "{.}", "{\ns}", "{}^2", "{}^3", "{\n}", "{}")},
    **dict.fromkeys(["\\mathrm{th}", "^\\circ", "^{\\circ}", "\\;", ",\\!", "{,}", '"', "\\dots"], ""),
}
DAPO_PATTERNS = {
    r".*?(\$.*?\$).*": r"\1",
    **{rf"\\{wrapper}\{{(.*?)\}}": r"\1" for wrapper in ("text", "textbf", "overline")},
    r"\\boxed\{(.*)\}": r"\1",
    r"frac([^{])(.)": r"frac{\1}{\2}",
    r"sqrt([^{])": r"sqrt{\1}",
    r"\$": "",
}


def score_math(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    truth = answer_text(ground_truth)
    if "\\boxed " in solution_str:
        answer: str | None = solution_str.rpartition("\\boxed ")[2].partition("$")[0]
    else:
        answer = last_boxed(solution_str[max(0, solution_str.rfind("\\boxed")) :])
    if answer is None:
        return 0.0
    given, wanted = normalise_math(answer), normalise_math(truth)
    return float(answer == truth if given is None or wanted is None else given == wanted)


def score_dapo(
    data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None, *, reads_box: bool = False
) -> dict[str, Any]:
    truth = answer_text(ground_truth)
    lines = re.findall(r"(?i)answer\s*:\s*(.+)", solution_str[-ENDING_READ:])
    answer = _normalise_dapo(lines[-1]) if lines else NO_ANSWER
    correct = answer == _normalise_dapo(truth)
    if reads_box and answer == NO_ANSWER and (boxed := last_boxed(solution_str[-BOX_ENDING_READ:])) is not None:
        answer, correct = boxed, boxed == truth
    return {"score": 1.0 if correct else -1.0, "acc": float(correct), "pred": answer}


def rewritten(text: str, rewrites: Iterable[tuple[str, str]]) -> str:
    for old, new in rewrites:
        text = text.replace(old, new)
    return text


def normalise_math(text: str) -> str | None:
    """None for what has no normal form: two units, or a root or a fraction of nothing."""
    text, *units = rewritten(text, MATH_REWRITES.items()).split(UNIT)
    text = re.sub(r"^\.", "0.", rewritten(text, MATH_LATER_REWRITES.items()))
    text = re.sub(r"^[^=]{0,2}=(?=[^=]*$)", "", text)
    if len(units) > 1 or "" in text.split("\\sqrt")[1:]:
        return None
    head, *roots = text.split("\\sqrt")
    text = "\\sqrt".join([head, *(root if root[0] == "{" else f"{{{root[0]}}}{root[1:]}" for root in roots)])
    text = text.replace(" ", "")
    head, *fractions = text.split("\\frac")
    stub = next((one for one in fractions if len(one) < 2 and one != "{"), None)
    if stub == "":
        return None
    if stub is None:
        text = "\\frac".join([head, *map(_braced, fractions)])
    whole = "(0|-?[1-9][0-9]*)"
    return re.sub(f"^{whole}/{whole}$", r"\\frac{\1}{\2}", "1/2" if text == "0.5" else text)


def _braced(operands: str) -> str:
    if operands[0] == "{":
        return operands
    top, rest = operands[0], operands[1:]
    return f"{{{top}}}{rest}" if rest[0] == "{" else f"{{{top}}}{{{rest[0]}}}{rest[1:]}"


def _normalise_dapo(text: str) -> str:
    text = rewritten(text.rpartition("=")[2], DAPO_REWRITES.items())
    for pattern, replacement in DAPO_PATTERNS.items():
        text = re.sub(pattern, replacement, text)
    digits = text.replace(",", "")
    return (digits if digits.isdigit() else text).strip()
