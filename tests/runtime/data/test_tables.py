"""Ordinary files, given to `--dataset`, are read as their authors meant them."""

import json
from pathlib import Path

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from tests.runtime.workspace import verl_row, write_jsonl
from verlc.core.errors import VerlcError
from verlc.tools.flags.request import Flags
from verlc.tools.flags.submission import submit
from verlc_runtime.data.examples import needs_answers, read_examples
from verlc_runtime.data.files import find_files

ROWS = [{"question": 'Is "a", b;\nc é?', "answer": "007"}, {"question": "Why?", "answer": "1.10"}]
FRAME = pandas.DataFrame(ROWS)
USER = {"role": "user", "content": "Why?"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, *settings, reward=None):
    recipe = submit(None, Flags(model="org/model", dataset=str(name), reward=reward), settings).recipe
    files = find_files(recipe.data.train)
    return list(read_examples(recipe.data, files, None, needs_answers=needs_answers(recipe.reward)))


TEXTS = {
    "plain.csv": FRAME.to_csv(index=False),
    "indexed.csv": FRAME.to_csv(),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "EXCEL.CSV": "\ufeff" + FRAME.to_csv(index=False, sep=";").replace("\n", "\r\n") + ";\r\n\r\n",
    "stated.csv": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    "titled.csv": "Riddles,\n,\n" + FRAME.to_csv(index=False, header=["Question", " ANSWER "]),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=1),
    "wrapped-on-a-line.json": json.dumps({"examples": ROWS}),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in [*ROWS, {}]),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    **{f"{form}.json": FRAME.to_json(orient=form) for form in ("columns", "index", "split", "table")},
}


@pytest.mark.parametrize("name", TEXTS)
def test_every_way_to_save_a_table_gives_its_rows(name):
    Path(name).write_bytes(TEXTS[name].encode())
    assert [{"question": one.text, "answer": one.ground_truth} for one in read(name)] == ROWS


@pytest.mark.parametrize(
    ("row", "prompt", "truth"),
    [
        ({"instruction": "Add.", "input": "1 and 2", "output": "3"}, "Add.\n\n1 and 2", "3"),
        ({"instruction": "Add 1 and 2.", "input": "", "output": "3"}, "Add 1 and 2.", "3"),
        ({"Instruction": "Who?", "Context": "Al did.", "Response": "Al"}, "Who?\n\nAl did.", "Al"),
        ({"question": "Who?", "context": "Al did.", "answer": "Al"}, "Al did.\n\nWho?", "Al"),
        ({"prompt": "Al did. Who?", "context": "Al did.", "answer": "Al"}, "Al did. Who?", "Al"),
        ({"question": "Who?", "choices": ["Al", "Bo"], "answer": "B"}, "Who?\n\nA. Al\nB. Bo", "B"),
        ({"question": "Who?", "options": ["Al", "Bo"], "answer": "Bo"}, "Who?\n\nAl\nBo", "Bo"),
        (
            {"instruction": "And?", "system": "Be brief.", "history": [["Hi.", "Yes?"]], "output": "3"},
            "system: Be brief.\nuser: Hi.\nassistant: Yes?\nuser: And?",
            "3",
        ),
        ({"messages": [USER], "answer": "So."}, "Why?", "So."),
        ({"messages": repr([USER]), "answer": "So."}, "Why?", "So."),
        ({"messages": [USER, {"role": "assistant", "content": "So."}]}, "Why?", "So."),
        ({"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]}, "Why?", "So."),
        ({"prompt": "Why?", "reward_model": {"ground_truth": "So."}}, "Why?", "So."),
        (verl_row("Why?", system="verl never reads this."), "Why?", "a"),
        ({"prompt": "Why?", "options": {"timeout": 3}}, "Why?", None),
        ({"prompt": [USER]}, "Why?", None),
    ],
)
def test_the_prompt_is_whole_and_holds_no_answer(row, prompt, truth):
    (example,) = read(write_jsonl("d.jsonl", [row]), reward="own.py")
    assert (example.text, example.ground_truth) == (prompt, truth)


def test_a_template_places_the_columns_that_it_names():
    Path("t.jinja").write_text("{{ content }} {% for each in choices %}({{ loop.index0 }}) {{ each }}{% endfor %}")
    write_jsonl("d.jsonl", [{"question": "Who?", "choices": ["Al"], "answer": 0}])
    assert read("d.jsonl", "data.prompt_template=t.jinja")[0].text == "Who? (0) Al"


def test_other_columns_reach_the_reward(verlc):
    Path("own.py").write_text("def compute_score(extra_info, **_): return extra_info['level'] + extra_info['bonus']")
    write_jsonl("d.jsonl", [{"prompt": "Why?", "level": 3, "bonus": 0, "extra_info": {"bonus": 4}}])
    result = verlc("data", "check", "--model=m", "--dataset=d.jsonl", "--reward=own.py", "--response=x", "--json")
    assert json.loads(result.stdout)["rows"][0]["scores"] == {"x": 7}


@pytest.mark.parametrize("blank", [None, "", " ", float("nan")])
@pytest.mark.parametrize(
    "shape",
    [lambda truth: {"prompt": "a", "answer": truth}, lambda truth: verl_row("a", reward_model={"ground_truth": truth})],
)
def test_a_blank_answer_is_none_and_a_built_in_reward_refuses_it(shape, blank):
    write_jsonl("d.jsonl", map(shape, [0, blank]))
    assert [one.ground_truth for one in read("d.jsonl", reward="own.py")] == [0, None]
    with pytest.raises(VerlcError, match=r"d\.jsonl, row 2 has no answer"):
        read("d.jsonl")


def test_prompts_alone_need_a_reward_of_their_own():
    with pytest.raises(VerlcError, match=r"no answer column.*\n.*--reward FILE"):
        read(write_jsonl("d.jsonl", [{"prompt": "Why?"}]))


NUMBERS = pandas.DataFrame({"prompt": "a", "answer": [2, 0.00001, -0.1, 1e22, None]})
NUMBER_WRITERS = {
    "d.jsonl": lambda name: NUMBERS.to_json(name, orient="records", lines=True),
    "d.csv": NUMBERS.to_csv,
    "german.csv": lambda name: NUMBERS.to_csv(name, sep=";", decimal=",", na_rep="NA"),
    "d.parquet": NUMBERS.to_parquet,
    "float32.parquet": NUMBERS.astype({"answer": "float32"}).to_parquet,
    "nested.parquet": lambda name: pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([verl_row("a", reward_model={"ground_truth": each}) for each in NUMBERS.answer]), name
    ),
}


@pytest.mark.parametrize("name", NUMBER_WRITERS)
def test_a_number_reads_as_a_person_writes_it(name):
    NUMBER_WRITERS[name](name)
    truths = [str(one.ground_truth) for one in read(name, reward="own.py")]
    assert truths == ["2", "0.00001", "-0.1", "1" + "0" * 22, "None"]


def test_a_job_on_a_table_converts_it_for_upstream(verlc):
    write_jsonl("d.jsonl", [{"messages": [USER], "answer": "So."}] * 64)
    commands = json.loads(verlc("train", "--model=m", "--dataset=d.jsonl", "--dry-run", "--json").stdout)["commands"]
    assert ["--from columns" in str(command["before"]) for command in commands] == [True, True]
