"""Reading data, and `verlc data sample`."""

import json
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.runtime.tiny import WORDS, tiny_tokenizer
from tests.runtime.workspace import QUESTIONS, verl_row, write_jsonl
from verlc.assets.data.files import count_local_rows
from verlc.core.errors import VerlcError
from verlc.recipe.model import Data, Reward
from verlc.tools.flags.request import Flags
from verlc.tools.flags.training_job import compile_job
from verlc_runtime.data.encoding import Encoder
from verlc_runtime.data.examples import read_examples
from verlc_runtime.data.files import count_rows, find_files
from verlc_runtime.data.hub import with_hub_validation
from verlc_runtime.data.prompts import PromptSet
from verlc_runtime.data.writing import write_rows
from verlc_runtime.rewards.scorer import Response, Scorer

ROWS = [verl_row(question, extra_info={"index": index}) for index, question in enumerate(QUESTIONS)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*files, **fields):
    data = Data(train=list(map(str, files)), **fields)
    return list(read_examples(data, find_files(data.train), data.max_rows))


def prompt_set(rows, **fields):
    return PromptSet(read(write_jsonl("d.jsonl", rows)), Encoder(Data(train=["d.jsonl"], **fields), tiny_tokenizer()))


def words_of(rows, **fields):
    prompts = prompt_set(rows, **fields)
    return [" ".join(WORDS[token] for token in prompts[index].context.tokens) for index in range(len(prompts))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.jsonl", LINES),
        ("windows.jsonl", "\ufeff" + LINES.replace("\n", "\r\n")),
        ("loose.JSONL", "\n" + LINES.replace("\n", " \n\n").rstrip()),
        ("lines.json", LINES),
        ("array.json", "\ufeff\r\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n")),
        ("table.parquet", None),
    ],
)
def test_every_format_gives_the_same_examples(name, text):
    if text:
        Path(name).write_bytes(text.encode())
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), name, row_group_size=4)
    found = [(one.messages, one.data_source, one.ground_truth, one.extra_info) for one in read(name)]
    assert found == [(row["prompt"], "tiny", "a", row["extra_info"]) for row in ROWS]
    assert count_rows(Path(name)) == len(ROWS)


def test_a_folder_gives_its_data_files_in_order():
    Path("set").mkdir()
    for name in ("b.jsonl", "a.json", ".hidden.json", "README.md"):
        write_jsonl(f"set/{name}", ROWS[:1])
    assert [str(example.origin) for example in read("set")] == ["set/a.json, row 1", "set/b.jsonl, row 1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.jsonl", LINES.encode() + b'{"prompt": \n', "d.jsonl, line 7, column 11: not valid JSON"),
        ("d.json", b'\n[\n{"a": 1},\n{"a": }]', "d.json, line 4, column 7: not valid JSON"),
        ("d.json", b"[" * 100_000, "d.json, line 1.*: not valid JSON"),
        ("d.jsonl", LINES.encode("utf-16"), "d.jsonl is not UTF-8"),
        ("d.jsonl", b'"text"\n', "d.jsonl, row 1: a row must be an object"),
        ("d.jsonl", b"\n", "no rows in d.jsonl"),
        ("d.parquet", b"version https://git-lfs", "d.parquet is not valid Parquet"),
        ("d.xlsx", b"PK", "d.xlsx is not a Parquet, JSONL"),
        ("d.json", b'{"train": [{"a": 1}], "test": [{"a": 2}]}', "d.json holds several lists of rows: `train`, `test`"),
        ("d.csv", b"prompt,answer\nOne, two,3", "d.csv, line 2: the row has 3 cells, the header 2"),
        ("d.csv", b"prompt,answer\nOne\ntwo,3", "d.csv, line 2: the row has 1 cells, the header 2"),
        ("d.csv", b'prompt,answer\na,1\n"b,2\nc,3', "d.csv, line 3: a cell's quotes do not pair up"),
        ("d.csv", b"prompt,answer,answer\na,1,2", "d.csv has two columns named `answer`"),
        ("d.jsonl", None, "d.jsonl does not exist"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_its_cause(name, content, message):
    if content:
        Path(name).write_bytes(content)
    with pytest.raises(VerlcError, match=message):
        read(name)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompts": []}, "no column `prompt`, only `prompts`\ndid you mean `prompts`"),
        (verl_row("a", prompt=None), "column `prompt`: the prompt is empty"),
        (verl_row("a", prompt=" "), "column `prompt`: the prompt is empty"),
        (verl_row("a", prompt="[{'role': 'user'} {'role'"), "column `prompt`: it starts as a list of chat messages"),
        ({"prompt": "a", "solution": "b"}, "no column `answer`, but there is `solution`"),
        ({"prompt": "a", "answer": 1, "choices": ["x", "y"]}, "column `choices`: the answer 1 is neither"),
        (verl_row("a", agent_name="tool_agent"), "column `agent_name`: the row asks for tools or an agent"),
        (verl_row("a", tools=[{"name": "add"}]), "column `tools`: the row asks for tools or an agent"),
        (verl_row("a", prompt=["a"]), "column `prompt`: message 1 is not an object"),
        (verl_row(None), "column `prompt`: the `content` of message 1 is null"),
        (verl_row("a", reward_model={"answer": 1}), "column `reward_model`: .*`ground_truth`"),
        (verl_row("a", extra_info="easy"), "column `extra_info`: expected an object"),
        (verl_row("a", images=["cat.png"]), "column `images`: it holds 1 images, but the prompt has 0"),
        (verl_row("<image>", images=["https://example.org/cat.png"]), "column `images`: an image is neither"),
        (verl_row("<video>", videos=["cat.mp4"]), "column `videos`: it holds images"),
        (verl_row("a", figure=[{"bytes": "", "path": None}]), "column `figure`: it holds images"),
        (verl_row([{"type": "image", "image": "cat.png"}]), "message 1 has a part that is not text"),
    ],
)
def test_a_bad_row_is_named_with_its_column(row, message):
    with pytest.raises(VerlcError, match=rf"^d\.jsonl, row 2.*{message}"):
        read(write_jsonl("d.jsonl", [ROWS[0], row]))


def test_text_in_parts_and_empty_media_columns_are_text():
    parts = [{"type": "text", "text": "say "}, {"type": "text", "text": "a"}]
    assert words_of([verl_row(parts, images=[], videos=None, tools="[]", agent_name="single_turn_agent")]) == [
        "user say a assistant"
    ]


def test_the_easyr1_layout_wraps_prompts_and_keeps_them_as_text():
    Path("t.jinja").write_bytes("\ufeff\r\n{{ content | trim }}\r\nThink.\r\n".encode())
    write_jsonl("d.jsonl", [{"prompt": " {{ 1 + 1 }} <b> ", "answer": 2}])
    (example,) = read("d.jsonl", layout="easyr1", prompt_template="t.jinja")
    assert example.messages == [{"role": "user", "content": "{{ 1 + 1 }} <b>\nThink."}]
    assert example.ground_truth == 2


@pytest.mark.parametrize(
    ("template", "fields", "message"),
    [
        ("{{ content.__class__.__name__ }}", {}, "row 1: t.jinja cannot be rendered: SecurityError"),
        ("\n{{ content }", {}, "t.jinja, line 2: not valid Jinja"),
        ("{{ question }}", {}, "never uses `content`"),
        ("{{ content }}", {"prompt_template": "gone.jinja"}, "cannot read gone.jinja"),
        ("{{ content }}", {"answer_key": "solution"}, "row 1: there is no column `solution`"),
        ("{{ content }}", {"prompt_key": "chat"}, "column `chat`: a template wraps plain prompts"),
    ],
)
def test_mistakes_in_the_easyr1_layout(template, fields, message):
    Path("t.jinja").write_text(template)
    write_jsonl("d.jsonl", [{"prompt": "a", "answer": "b", "chat": ROWS[0]["prompt"]}])
    with pytest.raises(VerlcError, match=message):
        read("d.jsonl", **{"layout": "easyr1", "prompt_template": "t.jinja", **fields})


@pytest.mark.parametrize(
    ("overlong", "second"), [("drop", []), ("keep-start", ["user a b c"]), ("keep-end", ["b c d assistant"])]
)
def test_overlong_prompts(overlong, second):
    rows = [verl_row("a b"), verl_row("a b c d")]
    assert words_of(rows, max_prompt_tokens=4, overlong=overlong) == ["user a b assistant", *second]


def test_prompts_that_cannot_be_tokenised():
    with pytest.raises(VerlcError, match=r"every prompt is longer than `data.max_prompt_tokens` \(2\)"):
        words_of(ROWS, max_prompt_tokens=2)
    with pytest.raises(VerlcError, match="row 1: the prompt is not valid Unicode"):
        words_of([verl_row("\ud83d")])


def test_max_rows_takes_the_first_rows_or_a_seeded_choice():
    write_jsonl("d.jsonl", ROWS * 10)
    first, one, again, other = (
        [example.origin.row for example in read("d.jsonl", max_rows=3, **fields)]
        for fields in ({"shuffle": False}, {}, {}, {"seed": 1})
    )
    assert first == [1, 2, 3] != one == again != other


def test_each_epoch_is_shuffled_anew_and_drops_its_partial_batch():
    prompts = prompt_set((ROWS * 2)[:10])
    assert [prompts.epoch_of(position, 4)[0] for position in (0, 7, 8, 15)] == [0, 0, 1, 1]
    rows = [prompts.draw(position, 4).example.origin.row for position in range(16)]
    first, second = rows[:8], rows[8:]
    assert first != second
    assert len(set(first)) == len(set(second)) == 8


@pytest.mark.parametrize("profile", ["target-length", "addition"])
@pytest.mark.parametrize("out", ["data/rows.parquet", "rows.jsonl"])
def test_sampled_rows_repeat_and_suit_their_reward(verlc, profile, out):
    words = ["data", "sample", "--reward-profile", profile, "--rows", 20, "--out", out, "--json"]
    report = json.loads(verlc(*words).stdout)
    written, examples = Path(out).read_bytes(), read(out)
    assert len({example.messages[0]["content"] for example in examples}) == report["rows"] == 20
    truth = examples[0].ground_truth
    good = truth if profile == "addition" else ("The quick brown fox jumps over a lazy dog. " * 9)[: int(truth)]
    scorer = Scorer(Reward(function=report["reward_function"]))
    high, low, empty = scorer.score([Response(examples[0], text, 1) for text in (good, "No, 99.", "")])
    scorer.close()
    assert 1 >= high.value > 0.9 > low.value > empty.value == 0
    assert verlc(*words, "--overwrite").exit_code == 0
    assert Path(out).read_bytes() == written


def test_sample_keeps_existing_files_and_refuses_unknown_formats(verlc):
    Path("mine.jsonl").write_text("mine")
    assert "--overwrite" in verlc("data", "sample", "--out", "mine.jsonl").stderr
    assert Path("mine.jsonl").read_text() == "mine"
    assert verlc("data", "sample", "--out", "rows.csv").exit_code == 2
    assert not Path("rows.csv").exists()


def test_a_split_is_read_through_the_datasets_library(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("set/data").mkdir(parents=True)
    for split, rows in {"train": ROWS[:4], "test": ROWS[4:]}.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), f"set/data/{split}-00000-of-00001.parquet")
    assert [example.extra_info["index"] for example in read("set@test")] == [4, 5]
    assert len(read("set@train")) == len(read("set/data/train-00000-of-00001.parquet@train")) == 4
    with pytest.raises(VerlcError, match=r"cannot load the data set set@valid.*Unknown split"):
        read("set@valid")
    with pytest.raises(VerlcError, match="is one file, which has no split `test`"):
        read("set/data/train-00000-of-00001.parquet@test")

    # A hub id takes the same way, so the folder can stand in for the hub.
    asked, load = [], datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda *name, split: asked.append(name) or load("set", split=split))
    assert (len(read("owner/name")), len(read("owner/name:main@test"))) == (4, 2)
    assert asked == [("owner/name", None), ("owner/name", "main")]
    with pytest.raises(VerlcError, match="counted only when it is loaded"):
        count_local_rows(["owner/name@test"])

    def validation(*settings):
        recipe = compile_job(None, Flags(model="org/model", dataset="owner/name:main"), settings).recipe
        return getattr(with_hub_validation(recipe).validation, "data", None)

    assert validation() == validation("validation.data=[owner/name:main]") == ["owner/name:main@test"]
    assert validation("validation.data=[owner/name@train]") == ["owner/name@train"]
    assert validation("validation=null") is None


@pytest.mark.parametrize("name", ["d.jsonl", "d.parquet"])
def test_ten_times_the_rows_takes_little_more_memory(name):
    def peak(count):
        rows = [verl_row(f"say a {index} " + "x" * 2000) for index in range(count)]
        write_rows(Path(name), rows)
        data, tokenizer = Data(train=[name]), tiny_tokenizer()
        tracemalloc.start()
        try:
            prompts = PromptSet(read_examples(data, [Path(name)], None), Encoder(data, tokenizer))
            assert prompts.draw(count - 1, 1).example.text.startswith("say a")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(6000) < 1.5 * peak(600)
