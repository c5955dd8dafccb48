"""`verlc data convert` as a user runs it."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.compiler.upstream.lower.jobs import EASYR1, script_for
from verlc_runtime.data.files import read_rows

CHAT = {
    "data_source": "a/b",
    "prompt": [{"role": "user", "content": "Why?"}],
    "reward_model": {"style": "rule", "ground_truth": "So."},
    "extra_info": {"index": 7, "split": "train"},
}


def write_rows(*rows, name="in.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def converted(verlc, *words, out="out.parquet"):
    result = verlc("data", "convert", *words, "--out", out, "--overwrite")
    assert result.exit_code == 0, result.output
    return [row.columns for row in read_rows(Path(out))]


def sizes_in(row):
    return [Image.open(io.BytesIO(image["bytes"])).size for image in row["images"]]


@pytest.mark.parametrize("out", ["out.parquet", "out.jsonl"])
def test_plain_prompts_become_chats_through_their_template(verlc, out):
    Path("wrap.jinja").write_bytes(b"\xef\xbb\xbf\r\n{{ content | trim }}\r\nBe brief.\r\n")
    write_rows({"problem": " Why {{ so }}? ", "truth": "So."})
    words = ["--prompt-key", "problem", "--answer-key", "truth", "--template", "wrap.jinja"]
    assert converted(verlc, "in.jsonl", "--to", "verl", *words, out=out) == [
        {
            "data_source": "in",
            "prompt": [{"role": "user", "content": "Why {{ so }}?\nBe brief."}],
            "reward_model": {"style": "rule", "ground_truth": "So."},
            "extra_info": {"index": 0},
        }
    ]


def test_chats_become_plain_prompts_and_come_back(verlc):
    assert converted(verlc, write_rows(CHAT), "--to", "easyr1") == [{"prompt": "Why?", "answer": "So."}]
    back = converted(verlc, "out.parquet", "--to", "verl", "--data-source", "a/b", out="back.parquet")
    assert back == [{**CHAT, "extra_info": {"index": 0}}]


def test_pack_keeps_all_that_a_verl_reward_is_given(verlc):
    [row] = converted(verlc, write_rows(CHAT), "--to", "easyr1", "--pack")
    assert json.loads(row["answer"]) == {"data_source": "a/b", "ground_truth": "So.", "extra_info": CHAT["extra_info"]}


def test_a_system_prompt_is_joined_only_when_asked(verlc):
    write_rows(CHAT, {**CHAT, "prompt": [{"role": "system", "content": "Be kind."}, *CHAT["prompt"]]})
    result = verlc("data", "convert", "in.jsonl", "--to", "easyr1", "--out", "out.parquet")
    assert (result.exit_code, "in.jsonl, row 2" in result.stderr, "--join-messages" in result.stderr) == (2, True, True)
    assert not list(Path().glob("*out.parquet*"))
    assert converted(verlc, "in.jsonl", "--to", "easyr1", "--join-messages")[1]["prompt"] == "Be kind.\n\nWhy?"


def test_images_are_stored_resized_and_survive_both_ways(verlc):
    Path("pictures").mkdir()
    for name, size in (("small", (4, 2)), ("fine", (10, 10)), ("large", (80, 20))):
        Image.new("RGB", size, "red").save(f"pictures/{name}.jpg")
    shown = {"prompt": "<image><image> or <image>?", "answer": "a", "shots": ["small.jpg", "fine.jpg", "large.jpg"]}
    write_rows(*[{"prompt": "Text.", "answer": "b"}] * 300, shown)
    words = ["--image-key", "shots", "--image-dir", "pictures", "--min-pixels", "32", "--max-pixels", "400"]
    rows = converted(verlc, "in.jsonl", "--to", "verl", *words)
    assert (len(rows), rows[0]["images"], sizes_in(rows[-1])) == (301, [], [(8, 4), (10, 10), (40, 10)])
    assert rows[-1]["images"][1]["bytes"] == Path("pictures/fine.jpg").read_bytes()
    back = converted(verlc, "out.parquet", "--to", "easyr1", out="back.parquet")
    assert back[-1] == {"prompt": shown["prompt"], "answer": "a", "images": rows[-1]["images"]}
    result = verlc("data", "convert", "out.parquet", "--to", "easyr1", "--out", "lines.jsonl")
    assert (result.exit_code, "cannot hold" in result.stderr) == (2, True)


def test_several_inputs_are_joined_and_counted(verlc):
    write_rows(CHAT), write_rows({**CHAT, "extra_info": {"other": 1}}, name="more.jsonl")
    result = verlc("data", "convert", "in.jsonl", "more.jsonl", "--to", "verl", "--out", "all.parquet", "--json")
    assert {key: json.loads(result.stdout)[key] for key in ("rows", "images")} == {"rows": 2, "images": 0}
    assert [row.columns["extra_info"]["other"] for row in read_rows(Path("all.parquet"))] == [None, 1]


def test_a_table_is_converted_as_it_is_trained_on(verlc):
    rows = [{"instruction": "Add.", "input": "1 and 1", "output": answer, "level": 3} for answer in (2.0, 0.00001)]
    words = [write_rows(*rows), "--to", "verl", "--prompt-key", "instruction", "--answer-key", "output"]
    first, second = converted(verlc, *words)
    assert (first["prompt"][0]["content"], first["extra_info"]["level"]) == ("Add.\n\n1 and 1", 3)
    assert [row["reward_model"]["ground_truth"] for row in (first, second)] == ["2", "0.00001"]
    assert converted(verlc, *words, "--keep-numbers")[1]["reward_model"]["ground_truth"] == 0.00001
    assert converted(verlc, *words, "--no-answers")[0]["reward_model"]["ground_truth"] is None


PLAIN = {"prompt": "Why?", "answer": "So."}


@pytest.mark.parametrize(
    ("rows", "words", "cause"),
    [
        ([], [], "no rows"),
        ([{"problem": "?", "answer": "a"}], [], "--prompt-key"),
        ([{"prompt": "?", "solution": "a"}], [], "--answer-key"),
        ([{"prompt": 3, "answer": "a"}], [], "not text"),
        ([{**CHAT, "prompt": [{"role": "user"}]}], [], "message 1 is null"),
        ([{**CHAT, "prompt": [{"role": "user", "content": [{"type": "image", "image": "a.png"}]}]}], [], "not text"),
        ([{**CHAT, "reward_model": {}}], [], "an object with `ground_truth`"),
        ([CHAT], ["--template", "wrap.jinja"], "this is a chat"),
        ([PLAIN], ["--template", "reward.py"], "never uses `content`"),
        ([PLAIN], ["--template", "gone.jinja"], "gone.jinja"),
        ([{**CHAT, "extra_info": "easy"}], [], "expected an object"),
        ([PLAIN], ["--pack"], "--to easyr1"),
        ([PLAIN], ["--min-pixels", "9", "--max-pixels", "4"], "is above"),
        ([{**PLAIN, "images": ["a.png"]}], [], "1 images, but the prompt has 0"),
        ([{**PLAIN, "prompt": "<image>", "images": ["gone.png"]}], [], "gone.png"),
        ([{**PLAIN, "prompt": "<image>", "images": ["reward.py"]}], [], "cannot be read"),
        ([{**PLAIN, "videos": ["a.mp4"]}], [], "not on videos or audio"),
        ([PLAIN, {**PLAIN, "answer": [1]}], [], "one type in all rows"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(verlc, rows, words, cause):
    Path("wrap.jinja").write_text("{{ content }}")
    Path("reward.py").write_text("pass")
    result = verlc("data", "convert", write_rows(*rows), "--to", "verl", "--out", "out.parquet", *words)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output
    assert not list(Path().glob("*out.parquet*"))


def test_a_file_is_replaced_only_when_asked_and_an_input_never(verlc):
    before = Path(write_rows(CHAT)).read_text()
    for words, status in (([], 1), (["--overwrite"], 2)):
        assert verlc("data", "convert", "in.jsonl", "--to", "easyr1", "--out", "in.jsonl", *words).exit_code == status
    assert Path("in.jsonl").read_text() == before


def test_a_translation_s_data_step_makes_the_files_that_its_job_names(verlc):
    Path("wrap.jinja").write_text("Q: {{ content }}")
    write_rows({"prompt": "Count to three.", "answer": "3"}, name="rows.jsonl")
    words = "data.format_prompt=wrap.jinja data.train_files=rows.jsonl data.val_files=rows.jsonl"
    Path("job.sh").write_text(script_for(EASYR1, words))
    argv = json.loads(verlc("translate", "job.sh", "--to", "verl", "--out", "out", "--json").stdout)["argv"]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for _ in range(2):
        subprocess.run(["bash", Path("out/convert_data.sh").resolve()], env=environment, cwd="/", check=True)
    [row] = read_rows(Path(dict(word.split("=", 1) for word in argv)["data.train_files"]))
    assert row.columns["prompt"] == [{"role": "user", "content": "Q: Count to three."}]
