"""Jobs with tools, from verl to the runtime and back, with verl's own code at both ends."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.checkouts import checkout
from tests.runtime.handoff.verl_cluster import composed, launched_words, start_up_verdict
from tests.runtime.tiny import WORDS, tiny_model, tiny_tokenizer
from tests.runtime.workspace import Run, verl_row, write_jsonl
from verlc_runtime.data.files import read_rows

FUNCTIONS = "from numbers_used import BASE\n\ndef shift(number: int):\n    return number + BASE\n"
CLASSES = "from verl.tools.base_tool import BaseTool\n\nclass Idle(BaseTool):\n    pass\n"
CONFIG = """tools:
  - class_name: idle_tools.Idle
    config: {type: native}
    tool_schema:
      type: function
      function: {name: idle, description: Waits., parameters: {type: object, properties: {}}}
"""
# The tiny model says each of these as one token.
CALLS = [
    f'<tool_call>{{"name":"calc_gsm8k_reward","arguments":{{"answer":"{answer}"}}}}</tool_call>' for answer in "47"
]


@pytest.mark.slow
def test_verls_tool_job_imports_and_trains_unedited(verlc, tmp_path, monkeypatch):
    words = [*WORDS[:-2], *CALLS]
    tiny_model().save_pretrained(tmp_path / "model")
    tiny_tokenizer(words).save_pretrained(tmp_path / "model")
    extra = {"need_tools_kwargs": True, "tools_kwargs": {"calc_gsm8k_reward": {"create_kwargs": {"ground_truth": "4"}}}}
    rows = [verl_row(f"say {letter}", agent_name="tool_agent", extra_info=extra) for letter in "abcd"]
    (tmp_path / "reward.py").write_text(
        "def compute_score(extra_info, **_):\n    return float(sum(extra_info['tool_rewards']))\n"
    )
    overrides = [
        f"actor_rollout_ref.model.path={tmp_path / 'model'}",
        f"data.train_files={write_jsonl(tmp_path / 'rows.jsonl', rows)}",
        f"reward.custom_reward_function.path={tmp_path / 'reward.py'}",
        "data.val_files=null",
        "data.train_batch_size=4",
        "data.max_response_length=80",
        "actor_rollout_ref.actor.ppo_mini_batch_size=4",
        "actor_rollout_ref.rollout.n=8",
        "trainer.logger=console",
    ]
    source, recipe = checkout("verl-0.7.1"), tmp_path / "job.yaml"
    monkeypatch.chdir(source)
    script = "examples/sglang_multiturn/run_qwen2.5-3b_gsm8k_tool_agent_mlflow.sh"
    imported = verlc("import", script, "--out", recipe, "--json", "--", *overrides)
    assert json.loads(imported.stdout)["status"] == "ready", imported.stdout
    # The tool is a class of that release's own.
    environment = {**os.environ, "PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "verlc", "train", recipe, "--runs-dir", tmp_path, "--run-id", "run"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    run = Run(tmp_path / "run")
    records = run.log("trajectories")
    calls = [call for record in records for turn in record["turns"] for call in turn["calls"]]
    rewards = {(json.loads(call["arguments"])["answer"], call["reward"], call["error"]) for call in calls}
    assert rewards == {("4", 0.0, None), ("7", -0.05, None)}
    assert any(0 in record["response_mask"] for record in records)
    assert min(run.metric("actor/grad_norm")) > 0


def test_verl_takes_up_the_tools_of_a_bundle_that_has_moved(verlc, workspace, installed_verl, tmp_path, monkeypatch):
    texts = {"plain.py": FUNCTIONS, "numbers_used.py": "BASE = 40\n", "idle_tools.py": CLASSES, "tools.yaml": CONFIG}
    for name, text in texts.items():
        (workspace.folder / name).write_text(text)
    run = workspace.train("episodes={functions: ['plain.py:shift'], tool_config_path: tools.yaml, max_user_turns: 2}")
    exported = verlc("export-verl", "--run", run.folder, "--out", "out", "--target-verl", "0.9.0", "--json")
    assert exported.exit_code == 0, exported.output
    bundle = Path("out").rename(tmp_path / "far away")
    for name in texts:
        (workspace.folder / name).unlink()
    assert json.loads(verlc("bridge", "doctor", "--json", bundle).stdout)["launchable"]
    assert 'export PYTHONPATH="$here"/code' in (bundle / "run.sh").read_text()
    words = launched_words(bundle, tmp_path)
    assert start_up_verdict(installed_verl, words) == {"stage": "ok", "error": None}
    job = composed(installed_verl, words)
    turns = job.actor_rollout_ref.rollout.multi_turn
    assert (turns.max_assistant_turns, job.actor_rollout_ref.rollout.agent.default_agent_loop) == (3, "tool_agent")
    assert {row.columns["agent_name"] for row in read_rows(Path(job.data.train_files))} == {"tool_agent"}
    monkeypatch.syspath_prepend(bundle / "code")
    idle, shift = import_module("verl.tools.tool_registry").load_all_tools(
        turns.tool_config_path, turns.function_tool_path
    )
    assert (idle.name, shift.name, shift.fn(2)) == ("idle", "shift", 42)
