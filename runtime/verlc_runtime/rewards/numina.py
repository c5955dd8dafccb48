"""verl's score for Numina: an answer found in free text, and three ever looser ways for it to be right.

verl passes parts of a response to `eval`. Here only their arithmetic is worked out.
"""

import ast
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from mathruler.grader import are_equal_under_sympy, split_tuple
from pylatexenc.latex2text import LatexNodes2Text

from verlc_runtime.rewards.answers import answer_text, closing_brace, holds_in_time
from verlc_runtime.rewards.string_match import normalise_math, rewritten

LEADS = ("answer:", "answer is", "answers are")
TRAILS = ("is answer", "is the answer", "are answers", "are the answers")
WEAK_LEADS = ("be ", "is ", "are ", "=", ": ", "get ", "be\n", "is\n", "are\n", ":\n", "get\n")
WORDS = {
    **dict.fromkeys(["\\%", "\\$", "$", "%"], ""),
    **dict.fromkeys([" or ", " and "], " , "),
    "million": "*10^6",
    "billion": "*10^9",
    "trillion": "*10^12",
}
UNITS = "degree cm centimeter meter mile second minute hour day week month year foot feet inch yard liter"
SIGNS = {"√": "sqrt", "π": "pi", "∞": "inf", "\N{UNION}": "U", "·": "*", "\N{MULTIPLICATION SIGN}": "*"}
INTERVALS = {"": "[]", ".Ropen": "[)", ".Lopen": "(]", ".open": "()"}
ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.List, ast.Set)
OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Load)
MATRIX = "\\begin{pmatrix}"
LONGEST_ANSWER = 1000
TOLERANCE = 1e-4


def compute_score(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    answer, truth = _find_answer(solution_str), answer_text(ground_truth)
    values_of_pi = (math.pi, 3.14) if "\\pi" in answer or "\\pi" in truth else (math.pi,)
    return float(
        _normalised(answer) == _normalised(truth)
        or holds_in_time(lambda: _is_same_algebra(_plain(answer), _plain(truth)))
        or holds_in_time(lambda: max(_is_near(answer, truth, pi) for pi in values_of_pi))
    )


def _find_answer(text: str) -> str:
    text = _after(text, LEADS)
    for trail in TRAILS:
        text = _before(text, trail)
    box = text.rfind("\\boxed" if "\\boxed" in text else "\\fbox")
    if box >= 0 and (end := closing_brace(text, box)):
        text = text[text.index("{", box) + 1 : end].strip() or text
    return _after(_before(text, ". "), WEAK_LEADS)


def _after(text: str, leads: tuple[str, ...]) -> str:
    for lead in leads:
        if (place := text.lower().rfind(lead)) >= 0:
            text = text[place + len(lead) :].strip()
    return text


def _before(text: str, trail: str) -> str:
    place = text.lower().rfind(trail)
    return text if place < 0 else text[:place].strip()


def _unwrapped(text: str) -> str:
    whole = re.match(r"\\text\{(.+)\}$", text)
    return whole[1] if whole else text


def _normalised(text: str) -> str:
    text = _unwrapped(text.strip()).strip()
    normalised = normalise_math(text)
    return text if normalised is None else normalised


def _plain(text: str) -> str:
    """Without LaTeX and units, for sympy to read."""
    text = rewritten(_unwrapped(text), WORDS.items())
    for unit in UNITS.split():
        text = re.sub(unit + r"(es)?s? *(\^[0-9]+)?", "", text)
    text = re.sub(r"\^ *\\circ", "", text)
    text = re.sub(r",\\! *", "", text[1:-1] if text[:1] + text[-1:] == "{}" else text)
    if _is_whole(text) and "," not in text:
        text = str(round(float(text)))
    if "\\" in text:
        with suppress(Exception):
            spaced = re.sub(r"\\[td]?frac", r" \\frac", text)
            text = rewritten(LatexNodes2Text().latex_to_text(spaced), SIGNS.items()).strip()
    text = re.sub(r"([0-9]) +([0-9])", r"\1+\2", re.sub("- +", "-", text)).lower()
    return str(int(float(text.replace(",", "")))) if _is_whole(text) else text


def _is_whole(text: str) -> bool:
    try:
        number = float(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text))
        return abs(number - round(number)) <= 1e-7
    except (ValueError, OverflowError):
        return False


def _is_same_algebra(answer: str, truth: str) -> bool:
    given, wanted = split_tuple(answer), split_tuple(truth)
    if answer == truth or not answer:
        return answer == truth
    if len(given) != len(wanted) or (len(wanted) > 1 and (answer[0], answer[-1]) != (truth[0], truth[-1])):
        return False
    return all(map(_is_same_term, given, wanted))


def _is_same_term(answer: str, truth: str) -> bool:
    """A fraction must be reduced as the truth is, and a whole number worked out."""
    if all(re.match(r"-?[0-9]+.?/0*[1-9][0-9]*.?$", one) for one in (answer, truth)):
        return answer == truth
    return _is_whole(answer) == _is_whole(truth) and bool(are_equal_under_sympy(truth, answer))


def _is_near(answer: Any, truth: Any, pi: float = math.pi) -> bool:
    """Numbers may be off by a hundredth of a per cent, or by a factor of 100. What cannot be read raises."""
    answer, truth = _evaluated(answer, pi), _evaluated(truth, pi)
    if isinstance(answer, str):
        answer = answer[:LONGEST_ANSWER]
        if isinstance(truth, str) and (
            answer.strip().lower() == truth.strip().lower() or answer.replace(" ", "") == truth.replace(" ", "")
        ):
            return True
    with suppress(ValueError):
        given, wanted = (float(str(one).replace("{,}" if "{,}" in str(one) else ",", "")) for one in (answer, truth))
        return any(math.isclose(given, one, rel_tol=TOLERANCE) for one in (wanted / 100, wanted, wanted * 100))
    return answer != "" and _has_near_parts(str(answer).strip(), str(truth).strip())


def _has_near_parts(answer: str, truth: str) -> bool:
    if interval := re.match(r"Interval(|\.Ropen|\.Lopen|\.open)\((.*)\)$", answer):
        answer = interval[2].join(INTERVALS[interval[1]])
    ends, wanted_ends = answer[:1] + answer[-1:], truth[:1] + truth[-1:]
    outer = "[]()" if (ends, truth[:1] == "(") == ("[]", False) or (ends, truth[:1] == "[") == ("()", False) else ""
    if len({re.sub("[{}()]", "", one.strip(outer)) for one in (answer, truth)}) == 1:
        return True
    inner = truth[1:-1].split(",")
    if ends == wanted_ends and ends in INTERVALS.values() and _are_near(answer[1:-1].split(","), inner):
        return True
    if answer.count(",") == truth.count(",") > 0:
        return _are_near(*([part.strip() for part in one.split(",")] for one in (answer, truth)))
    if answer.startswith("Point") and wanted_ends == "()":
        return _are_near(answer[answer.find("(") + 1 : -1].split(","), inner)
    return MATRIX in truth and _is_near_matrix(answer, truth)


def _is_near_matrix(answer: str, truth: str) -> bool:
    if answer.startswith("Matrix"):
        with suppress(Exception):
            rows = _arithmetic(answer.removeprefix("Matrix"))
            cells = [cell for row in rows for cell in (row if isinstance(row, list) else [row])]
            return _are_near(cells, truth.split()[1:-1:2])
    elif answer[:1] + answer[-1:] == "[]" and isinstance(rows := _arithmetic(answer), list):
        body = re.sub(r"^\\?\\begin\{pmatrix\}|\\?\\end\{pmatrix\}$", "", truth)
        with suppress(Exception):
            return _are_near(rows, [row.split("&") if "&" in row else row for row in body.split("\\")])
    return False


def _are_near(answers: list[Any], truths: list[Any]) -> bool:
    return len(answers) == len(truths) and min(map(_is_near, answers, truths))


def _evaluated(text: Any, pi: float) -> Any:
    if not isinstance(text, str):
        return text
    if re.match(r"\$\d", text):
        return text[1:]
    if re.match(r"\d+(\.\d+)?\\?%$", text):
        return re.sub(r"\\?%", "", text)
    if "_" in text:
        return int(float(text.partition("_")[0]))
    if "\\pi" not in text:
        return text
    text, *rests = text.split("\\pi")
    for rest in rests:
        text += f"{'' if text[-1:].isdigit() else 1}*{pi}{rest}"
    try:
        return _arithmetic(text)
    except Exception:
        return text


def _arithmetic(text: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text.lstrip(" \t"), mode="eval")
        for node in ast.walk(tree.body):
            if not isinstance(node, ARITHMETIC + OPERATORS) or isinstance(getattr(node, "value", 0), str | bytes):
                raise ValueError(f"{text} is not arithmetic")
        return eval(compile(tree, "<answer>", "eval"), {"__builtins__": {}})
