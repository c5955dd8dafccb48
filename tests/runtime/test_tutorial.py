"""The very commands of docs/getting-started/tutorial.md, and what the page says of them."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests import ROOT
from tests.runtime.handoff.verl_cluster import launched_words, start_up_verdict
from tests.runtime.workspace import Run

PAGE = (ROOT / "docs/getting-started/tutorial.md").read_text()
COUNTS = ("trajectories", "actor_updates", "critic_updates")
STEPS = ["data", "import", "validate", "train", "inspect", "report", "export-adapter", "export-verl", "bridge"]


def commands_of(section, model):
    text = PAGE.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    return [[word.replace("$MODEL", str(model)) for word in shlex.split(line)[1:]] for line in lines]


def tensors(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.safetensors")}


@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "counts"), [("ppo", [8, 4, 4]), ("grpo", [8, 2, 0])])
def test_the_tutorial(verlc, model_folder, tmp_path, request, name, counts, size):
    model = model_folder if size == "tiny" else re.search(r"^MODEL=(\S+)$", PAGE, re.MULTILINE)[1]
    commands, run = commands_of(name.upper(), model), Run(Path("runs", name))
    assert list(dict.fromkeys(words[0] for words in commands)) == STEPS
    for words in commands:
        result = verlc(*words)
        assert result.exit_code == 0, (words, result.output)
        if "--dry-run" in words or words[0] == "inspect":
            document = json.loads(verlc(*words, "--json").stdout)
            assert [document[count] for count in COUNTS] == counts
    first, replayed = tensors(run.folder / "recovery-tails/001/final"), tensors(run.final)
    assert first == replayed != {}
    assert run.folder.joinpath("report.html").is_file()
    assert "launchable on verl-0.9.0" in result.stdout
    assert tensors(Path(f"{name}-adapter")) == {file: data for file, data in first.items() if "state" not in file.parts}
    if size == "real":
        words = launched_words(Path(f"{name}-bundle"), tmp_path)
        assert start_up_verdict(request.getfixturevalue("verl_source"), words)["stage"] == "ok"
