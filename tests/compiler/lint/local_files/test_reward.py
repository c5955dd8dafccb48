import ast
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.compiler.lint.local_files.jobs import EASYR1, VERL, findings, verdict, write
from verlc.assets.reward_source import call_fault

GOOD = "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n    return 1.0\n"
BATCH = "def compute_score(reward_inputs):\n    return [{'overall': 1.0} for each in reward_inputs]\n"
SINGLE = "def compute_score(sample):\n    return {'overall': len(sample['response'])}\n"
EASYR1_FILE = "worker.reward.reward_function=reward.py:compute_score"
SIGNATURE = ["error reward-signature"]


def section(profile):
    return "custom_reward_function" if profile < "verl-0.7.1" else "reward.custom_reward_function"


@pytest.mark.parametrize("profile", VERL)
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (GOOD, []),
        ("\ufeff" + GOOD.replace("\n", "\r\n"), []),
        ("def compute_score(**given): ...", []),
        ("def compute_score(:", ["error reward-file"]),
        (GOOD.replace("compute_score", "score"), ["error reward-name"]),
        (GOOD.replace(", extra_info=None", ""), SIGNATURE),
        (GOOD.replace("=None", ", weight"), SIGNATURE),
        (BATCH, SIGNATURE),
        (GOOD.replace("1.0", "{'overall': 1.0}"), ["error reward-result"]),
        (GOOD.replace("1.0", "{'score': 1.0}"), []),
    ],
)
def test_verls_function(profile, code, expected):
    write("reward.py", code)
    assert verdict(profile, f"{section(profile)}.path=reward.py") == expected


@pytest.mark.parametrize(
    "code",
    [
        "from scores import *",
        "from scores import exact as compute_score",
        "compute_score = make()",
        "@adapt\ndef compute_score(): ...",
        "def compute_score(): ...\ncompute_score = adapt(compute_score)",
        "globals()['compute' + '_score'] = make()",
        "def __getattr__(name): ...",
    ],
)
def test_a_name_that_cannot_be_followed_passes(code):
    write("reward.py", f"open('ran', 'w')\n{code}")
    assert verdict("verl-0.9.0", "reward.custom_reward_function.path=reward.py") == []
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("profile", "words", "code", "expected"),
    [
        ("verl-0.9.0", "+{}.reward_kwargs.weight=1", GOOD, SIGNATURE),
        ("verl-0.9.0", "+{}.reward_kwargs.weight=1", GOOD.replace("=None", ", weight"), []),
        ("verl-0.9.0", "reward.reward_model.enable=true", GOOD, SIGNATURE),
        ("verl-0.9.0", "reward.reward_manager.name=mine", BATCH, []),
        ("verl-0.9.0", "{}.path=file://reward.py", BATCH, SIGNATURE),
        ("verl-0.9.0", "{}.path=pkg://reward", BATCH, []),
        ("verl-0.9.0", "", f"async {GOOD}", []),
        ("verl-0.5.0", "", f"async {GOOD}", SIGNATURE),
        ("verl-0.6.1", "@rollout.mode=async", GOOD, SIGNATURE),
        ("verl-0.5.0", "reward_model.reward_manager=batch", GOOD, SIGNATURE),
        ("verl-0.5.0", "reward_model.reward_manager=prime", "def compute_score(a, b, c, d): ...", []),
        ("verl-0.8.0", "custom_reward_function.path=reward.py", GOOD, ["error reward-name"]),
        ("verl-0.8.0", "custom_reward_function.path=reward.py custom_reward_function.name=compute_score", GOOD, []),
    ],
)
def test_what_changes_the_call(profile, words, code, expected):
    write("reward.py", code)
    assert verdict(profile, f"{section(profile)}.path=reward.py {words.format(section(profile))}") == expected


def test_a_missing_file():
    key = "reward.custom_reward_function.path"
    assert verdict("verl-0.9.0", f"{key}=rewards/exact.py") == []
    write("rewards/exakt.py", GOOD)
    (found,) = findings("verl-0.9.0", f"{key}=rewards/exact.py")
    assert (found.code, found.severity, found.help) == ("reward-file", "error", "did you mean `exakt.py`?")
    assert verdict("verl-0.9.0", f"{key}=rewards/exact.py", "cp /cluster/exact.py rewards/") == []
    (found,) = findings("verl-0.9.0", f"{key}=rewards/exakt.py:compute_score")
    assert "name=compute_score" in found.help


@pytest.mark.parametrize("profile", EASYR1)
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (BATCH, []),
        (GOOD, SIGNATURE),
        (SINGLE, ["error reward-type"]),
        (BATCH.replace("overall", "score"), ["error reward-result"]),
        (BATCH.replace("{'overall': 1.0}", "float(each)"), ["error reward-result"]),
        (
            "def compute_score(rows):\n out = []\n for row in rows: out.append({'a': 1})\n return out",
            ["error reward-result"],
        ),
    ],
)
def test_easyr1s_function(profile, code, expected):
    write("reward.py", code)
    assert verdict(profile, EASYR1_FILE) == expected


def test_easyr1s_default_name_and_reward_type():
    write("reward.py", f"REWARD_TYPE = 'sequential'\n{SINGLE}")
    (found,) = findings("easyr1-b44b311", "worker.reward.reward_function=reward.py")
    assert found.message == "`reward.py` does not define `main`"
    assert verdict("easyr1-b44b311", EASYR1_FILE) == []
    assert verdict("easyr1-0.3.2", EASYR1_FILE) == ["error reward-type"]
    assert verdict("easyr1-0.3.2", f"{EASYR1_FILE} worker.reward.reward_type=sequential") == []
    for declared, expected in [("'sequential'", ["error reward-type"]), ("'list'", ["error reward-type"]), ("f()", [])]:
        write("reward.py", f"REWARD_TYPE = {declared}\n{BATCH}")
        assert verdict("easyr1-b44b311", EASYR1_FILE) == expected


@given(
    st.tuples(
        *(
            st.sampled_from(["", *each])
            for each in (["a", "a=0"], ["/"], ["b", "b=0"], ["*", "*r"], ["c", "c=0"], ["**k"])
        )
    ),
    st.integers(0, 3),
    st.sets(st.sampled_from("abcd")),
)
def test_calls_are_refused_as_python_refuses_them(parts, positions, keywords):
    code, names = f"def f({', '.join(filter(None, parts))}): ...", {}
    try:
        exec(code, names)
    except SyntaxError:
        assume(False)
    fault = call_fault(ast.parse(code).body[0], positions, sorted(keywords))
    try:
        names["f"](*range(positions), **dict.fromkeys(keywords))
    except TypeError:
        assert fault
    else:
        assert not fault


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ content | trim }} Put it in \\boxed{}.", []),
        ("{% set tail = 'x' %}{{ content ~ tail }}", []),
        ("", []),
        ("{{ content }} Put it in \\boxed{{}}.", ["error"]),
        ("{% if content %}", ["error"]),
        (b"{{ content }} \xe9", ["error"]),
        ("{content}", ["warning"]),
        ("{{ question }}", ["warning"]),
        ("{{ content }} \\boxed{{answer}}", ["warning"]),
    ],
)
def test_prompt_template(text, expected):
    write("prompt.jinja", text)
    assert verdict("easyr1-b44b311", "data.format_prompt=prompt.jinja") == [
        f"{each} prompt-template" for each in expected
    ]


@pytest.mark.parametrize(
    ("profile", "result", "metric", "expected"),
    [
        ("verl-0.9.0", "1.0", "acc", []),
        ("verl-0.9.0", "1.0", "score", ["error reward-result"]),
        ("verl-0.9.0", "{'score': 1.0}", "acc", ["error reward-result"]),
        ("verl-0.9.0", "{'score': 1.0, 'acc': 1.0}", "acc", []),
        ("verl-0.9.0", "judge(solution_str)", "anything", []),
        ("verl-0.9.0", "{'score': 1.0}", "reward", ["error reward-result"]),
        ("verl-0.9.1", "{'score': 1.0}", "reward", []),
    ],
)
def test_verl_filters_by_a_field_of_the_result(profile, result, metric, expected):
    write("reward.py", GOOD.replace("1.0", result))
    words = f"{section(profile)}.path=reward.py algorithm.filter_groups.metric={metric}"
    assert verdict(profile, f"{words} algorithm.filter_groups.enable=true") == expected
    assert verdict(profile, words) == []


@pytest.mark.parametrize("profile", EASYR1)
@pytest.mark.parametrize(("key", "expected"), [("overall", []), ("accuracy", ["error reward-result"])])
def test_easyr1_filters_by_a_field_of_the_result(profile, key, expected):
    write("reward.py", BATCH)
    assert verdict(profile, f"{EASYR1_FILE} algorithm.online_filtering=true algorithm.filter_key={key}") == expected


TIMEOUT = ["warning reward-timeout"]
PARSES = "from math_verify import parse\n" + GOOD.replace("1.0", "len(parse(solution_str))")
VERIFIES = "import math_verify as mv\ndef judge(a, b):\n    return mv.verify(a, b)\n"


@pytest.mark.parametrize(
    ("profile", "words", "code", "expected"),
    [
        ("verl-0.9.0", "", PARSES, TIMEOUT),
        ("verl-0.7.0", "", PARSES, TIMEOUT),
        ("verl-0.6.1", "", PARSES, []),
        ("verl-0.9.0", "reward.reward_manager.name=remote", PARSES, []),
        ("verl-0.9.0", "", PARSES.replace("(solution_str)", "(solution_str, parsing_timeout=None)"), []),
        ("verl-0.9.0", "", PARSES.replace("math_verify", "ast"), []),
        ("verl-0.9.0", "", f"import multiprocessing\n{PARSES}", []),
        ("verl-0.9.0", "", VERIFIES + GOOD, []),
        ("verl-0.9.0", "", VERIFIES + GOOD.replace("1.0", "judge(ground_truth, solution_str)"), TIMEOUT),
    ],
)
def test_a_timeout_by_signal_fails_in_a_thread(profile, words, code, expected):
    write("reward.py", code)
    assert verdict(profile, f"{section(profile)}.path=reward.py {words}") == expected
