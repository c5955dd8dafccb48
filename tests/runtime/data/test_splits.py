"""A folder's files belong to the splits that they are named for."""

import json
from pathlib import Path

import pytest

from tests.compiler.tools.schemas.documents import run_verlc
from tests.runtime.workspace import QUESTIONS, verl_row, write_jsonl
from verlc.assets.data.splits import split_files
from verlc.core.errors import VerlcError
from verlc_runtime.data.files import find_files


def folder_of(names, root="set"):
    for name in names.split():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(Path(root, name), [verl_row("a")] * 64)
    return Path(root)


def sets_of(verlc, *words):
    result = verlc("train", "--model=m", "--dry-run", "--json", *words)
    assert result.exit_code == 0, result.stderr
    recipe = json.loads(result.stdout)["recipe"]
    both = (recipe["data"]["train"], (recipe["validation"] or {}).get("data", []))
    return [" ".join(str(file.relative_to("set")) for file in find_files(entries)) for entries in both]


@pytest.mark.parametrize(
    ("train", "held_out", "unused"),
    [
        ("train.jsonl", "test.jsonl", "dataset_info.json stats.json"),
        ("train.jsonl", "dev.jsonl", "test.jsonl"),
        ("GSM_Train.JSONL", "testSet.jsonl", ""),
        ("contest.jsonl latest.jsonl", "val.jsonl", ""),
        ("data/train-0.jsonl data/train-1.jsonl", "data/test-0.jsonl", ".cache/a.json"),
        ("train/a.jsonl train/eval.jsonl", "test/a.jsonl", ""),
        ("a.jsonl b.jsonl", "", "old/a.jsonl"),
        ("rows.jsonl", "holdout.jsonl", ""),
        ("data/train.jsonl", "data/test.jsonl", "metadata.json"),
    ],
)
def test_a_folder_trains_on_one_split_and_validates_on_another(verlc, train, held_out, unused):
    folder_of(f"{train} {held_out} {unused}")
    assert sets_of(verlc, "--dataset=set") == [train, held_out]


def test_a_data_sets_card_decides_its_splits(verlc):
    files = "[{split: train, path: easy-*}, {split: test, path: [hard.jsonl]}]"
    card = f"---\nconfigs:\n- config_name: default\n  data_files: {files}\n---\n# Riddles\n"
    (folder_of("easy-0.jsonl easy-1.jsonl hard.jsonl") / "README.md").write_text(card)
    assert sets_of(verlc, "--dataset=set") == ["easy-0.jsonl easy-1.jsonl", "hard.jsonl"]


def test_the_user_s_choice_of_validation_stands(verlc):
    folder_of("train.jsonl dev.jsonl test.jsonl")
    assert sets_of(verlc, "--dataset=set", "--eval-every=0") == ["train.jsonl", ""]
    assert sets_of(verlc, "--dataset=set@train", "--eval-every=2") == ["train.jsonl", "dev.jsonl"]
    assert sets_of(verlc, "--dataset=set", "--eval-dataset=set@test") == ["train.jsonl", "test.jsonl"]
    assert sets_of(verlc, "--dataset=set/train.jsonl", "--eval-dataset=set") == ["train.jsonl", "dev.jsonl"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("test.jsonl", "no training split.*\n.*set@test"),
        ("train.jsonl more.jsonl", "more.jsonl is named for no split.*\n.*set@train"),
        ("data/train.jsonl sample.jsonl", "sample.jsonl is named for no split"),
        ("train_test.jsonl", "named for both"),
        ("train.jsonl train.csv", "the same rows in two formats"),
        ("main/train.jsonl socratic/train.jsonl", "several data sets: main, socratic"),
    ],
)
def test_a_folder_in_doubt_is_refused(tmp_path, names, message):
    with pytest.raises(VerlcError, match=message):
        split_files(folder_of(names, tmp_path / "set"))


def test_the_splits_are_those_that_datasets_finds(tmp_path):
    from datasets.data_files import SPLIT_KEYWORDS, DataFilesDict, get_data_patterns

    forms = ("{}.jsonl", "my_{}.jsonl", "{}2.jsonl", "a-{}-0.jsonl")
    folder = folder_of(
        " ".join(form.format(word) for words in SPLIT_KEYWORDS.values() for word in words for form in forms), tmp_path
    )
    theirs = DataFilesDict.from_patterns(get_data_patterns(str(folder)), str(folder))
    ours = {split: set(map(str, split_files(folder, split))) for split in ("train", "validation", "test")}
    assert ours == {str(split): set(files) for split, files in theirs.items()}


def test_a_run_validates_on_the_held_out_split_and_resumes(workspace):
    rows = list(map(verl_row, QUESTIONS))
    (folder := workspace.folder / "set").mkdir()
    write_jsonl(folder / "train.jsonl", rows), write_jsonl(folder / "test.jsonl", rows[:2])
    for name, settings, validated in (("found", [], [0, 2]), ("off", ["validation=null"], [])):
        options = ["--run-id", name]
        assert workspace.invoke("data.train=set", "checkpoints.every=1", *settings, options=options).exit_code == 0
        run = workspace.run(name)
        result = verlc_in(workspace, "train", "--resume-from", run.folder / "checkpoints/step-000002")
        assert result.exit_code == 0, result.stderr
        assert (run.manifest["data"]["rows"], run.column("validations", "iteration")) == (6, validated)


def verlc_in(workspace, *words):
    with workspace.entered():
        return run_verlc(*words)
