"""The scores of the rewards that ship with verlc."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

import pytest

from tests.runtime.rewards.answer_pairs import generate
from verlc.core.errors import VerlcError
from verlc_runtime.rewards import answers, by_data_source, gsm8k, maths

FORMATS = {
    "openai/gsm8k": "#### @",
    "lighteval/MATH": "\\boxed{@}",
    "math_dapo": "Answer: @",
    "numina_olympiads": "\\boxed{@}",
    "hiyouga/geometry3k": "<think></think>\\boxed{@}",
}
OPTIONS = {"0.9.1": {"dapo_reads_box": True}, "0.4.1": {"gsm8k_reads_all": True}}


@pytest.fixture
def verls_score(verl_release, release, monkeypatch):
    """verl's own function. The packages around it need Ray, and its time limit starts a process for each answer."""
    stand_ins = {
        "verl": {},
        "verl.utils": {"__path__": [str(verl_release(release) / "verl/utils")]},
        "verl.utils.import_utils": {"deprecated": lambda name: lambda function: function},
        "verl.utils.py_functional": {"timeout_limit": lambda seconds: lambda function: function},
    }
    for name, members in stand_ins.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(members)
    yield import_module("verl.utils.reward_score").default_compute_score
    for name in [name for name in sys.modules if name.startswith("verl.utils.reward_score")]:
        del sys.modules[name]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [1000, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("release", "source"),
    [*(("0.9.0", source) for source in FORMATS), ("0.9.1", "math_dapo"), ("0.4.1", "openai/gsm8k")],
)
def test_by_data_source_scores_as_verl_does(verls_score, release, source, count):
    ours = partial(by_data_source.compute_score, source, **OPTIONS.get(release, {}))
    expected = {pair: verls_score(source, *pair) for pair in generate(10_000, count, FORMATS[source])}
    differing = {pair: one for pair, one in expected.items() if ours(*pair) != one}
    assert differing == {}
    scores = [one["score"] if isinstance(one, dict) else one for one in expected.values()]
    assert count / 200 < scores.count(1) < count / 2


RIGHT = r"""
    \sqrt{8} | 2\sqrt2 ;; 0.5 | \dfrac12 ;; 2/4 | \frac{1}{2} ;; 1,000 | 1000 ;; 10{,}000 | 10,\!000 ;; 2.0 | 2
    x = 5 | 5 ;; 5 | 5\text{ cm} ;; 90^\circ | 90 ;; \$18.50 | 18.5 ;; 50\% | 0.5 ;; 50\% | 50 ;; 10^{-5} | 0.00001
    0.00001 | 1e-05 ;; (x+1)^2 | x^2+2x+1 ;; 2yx+1 | 1+2xy ;; 1\frac{1}{2} | 1.5 ;; \frac{\pi}{2} | 0.5\pi
    \text{(B)} | B ;; \text{East} | east ;; ABCD | ABCD ;; 1,2,3 | 1, 2, 3 ;; \left(0.5, 2\right] | (\frac12,2]
    \{3,2,1\} | \{1,2,3\} ;; (3,\infty)\cup(0,1) | (0,1) \cup (3,\infty) ;; 2 < x | x > 2 ;; 3i+2 | 2+3i
    \begin{pmatrix} 0.5 \\ 2 \end{pmatrix} | \begin{pmatrix}1/2\\2\end{pmatrix} ;; 7 | So it is $\boxed{7}$.
    y = 3+2x | y=2x+3 ;; \frac{1}{\sqrt{2}} | \frac{\sqrt2}{2} ;; 3:45 | 3:45 ;; -.25 | -\frac14 ;; 25 | 025
    2π | 2\pi ;; √2 | \sqrt{2} ;; {5} | 5 ;; new york | New York ;; yes | YES ;; 72 | She has 72. #### 72 ;; 2 | ["2"]
    \emptyset | \varnothing
"""
WRONG = r"""
    BADC | ABCD ;; listen | silent ;; 3, 2, 1 | 1, 2, 3 ;; BA | AB ;; on | no ;; \text{tea} | \text{eat} ;; B, A | A, B
    (2,1) | (1,2) ;; [1,2] | (1,2) ;; \{1,2\} | (1,2) ;; 1, 1, 2 | 1, 2 ;; 1, 2 | 2 ;; 1 2 3 | 3 2 1 ;; 1 2 | 12
    e-5 | 1e-05 ;; 0.0000001 | 0.0000002 ;; 10^{-30} | 0 ;; 0.333333 | \frac13 ;; 1:15 | 3:45 ;; 2-3 | 1-2
    2020-02-01 | 2020-01-02 ;; 101_2 | 101_3 ;; 0011 | 11 ;; 5\text{ m} | 5\text{ cm} ;; 5\text{ million} | 5
    \text{ A} | \text{ B} ;;  | \text{ B} ;; B1A2 | A1B2 ;; a b | b a ;; X+1 | x+1 ;; x < 2 | x > 2
    5 \text{ or } 6 | 5
    dog bites man | man bites dog ;; 3 cats | 3 acts ;; 3 cat | 3 act ;; 1.2.3 | 1.3.2 ;; 上海 | 海上 ;; 5m | 5
    \begin{pmatrix} 1 & 2 \end{pmatrix} | \begin{pmatrix}1\\2\end{pmatrix} ;; 2+2=5 | 1+1=3
    y=1, x=2 | x=1, y=2 ;; 1 - 2 - 3 | 1 - 3 - 2 ;; a-b-c | a-c-b ;; 5\text{ squared} | 5 ;; 1/0 | 2/0
    \vec{a}\times\vec{b} | \vec{b}\times\vec{a}
"""


def listed(table):
    return [pair.split(" | ") for line in table.strip().splitlines() for pair in line.strip().split(" ;; ")]


@pytest.mark.parametrize(("table", "score"), [(RIGHT, 1), (WRONG, 0)], ids=["right", "wrong"])
def test_math_takes_equal_values_and_nothing_else(table, score):
    scores = {(one, truth): maths.compute_score(None, f"\\boxed{{{one}}}", truth) for one, truth in listed(table)}
    assert [pair for pair in scores if scores[pair] != score] == []


@pytest.mark.parametrize("truth", [None, "", " \n", float("nan")])
@pytest.mark.parametrize("source", [*FORMATS, "verlc/addition", "verlc/target-length", "math reward"])
def test_a_row_without_an_answer_is_refused(source, truth):
    reward = maths if source == "math reward" else by_data_source
    with pytest.raises(VerlcError, match="has no answer"):
        reward.compute_score(source, f"Answer: \\boxed{{{truth}}}", truth)


@pytest.mark.parametrize(
    ("truth", "text"),
    [(2.0, "2"), (1e-5, "0.00001"), (0, "0"), (1e21, "1" + "0" * 21), ("$1,000", "1000"), ("2.0\n", "2"), (["7"], "7")],
)
def test_an_answer_counts_however_it_is_stored(truth, text):
    assert gsm8k.compute_score(None, f"#### {text}", truth) == 1


@pytest.mark.parametrize("source", ["numina_cn_k12", "hiyouga/geometry3k", "math reward"])
def test_endless_algebra_is_a_wrong_answer(source, monkeypatch):
    monkeypatch.setattr(answers, "ALGEBRA_SECONDS", 0.1)
    reward, text = (maths, "9^{9^{9^9}}") if source == "math reward" else (by_data_source, "9**9**9**9")
    assert reward.compute_score(source, f"\\boxed{{{text}}}", "0.3") == 0


def test_numina_works_out_arithmetic_but_calls_nothing():
    texts = ("\\boxed{2*\\pi/2}", "\\boxed{abs(\\pi)}")
    assert [by_data_source.compute_score("numina_cn_k12", text, "3.14") for text in texts] == [1, 0]
