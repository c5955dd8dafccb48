"""`verlc export-adapter`: what plain PEFT and transformers load from it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from tests.runtime.data.test_images import assert_sampled_from, stock_logprobs
from tests.runtime.exporting import LORA, PPO, SETTLED, assert_values_of_the_run, gap_to_the_run
from tests.runtime.tiny import save_tiny, tiny_model
from tests.runtime.vision import IMAGE_TOKEN, save_vision_model, write_picture_rows
from tests.runtime.workspace import Run, Workspace
from verlc_runtime.runs.base_model import hub_weight_digests

CLOSE = 1e-4


@pytest.fixture(scope="module")
def ppo(tmp_path_factory, model_folder):
    return Workspace(tmp_path_factory.mktemp("ppo"), model_folder).train(*PPO)


@pytest.fixture
def export(verlc):
    return lambda run, *options: verlc("export-adapter", "--run", run.folder, "--out", "out", *options)


def names(folder="out"):
    return {path.name for path in Path(folder).iterdir()}


def test_an_adapter_gives_the_runs_logits_and_values(export, ppo, model_folder):
    written = json.loads(export(ppo, "--json").stdout)
    assert (written["kind"], written["critic"], written["run"]["actor_updates"]) == ("adapter", "out/critic", 2)
    assert not names() & {"state", "position.json", "checkpoint.json", "model.safetensors"}
    assert gap_to_the_run(AutoPeftModelForCausalLM.from_pretrained("out"), ppo) < CLOSE
    assert gap_to_the_run(AutoModelForCausalLM.from_pretrained(model_folder), ppo) > 100 * CLOSE
    critic = AutoModelForTokenClassification.from_pretrained(model_folder, num_labels=1)
    assert_values_of_the_run(PeftModel.from_pretrained(critic, "out/critic"), ppo)


def test_merged_weights_do_too(export, ppo):
    assert "wrote a Hugging Face model to out" in export(ppo, "--merge").stdout
    assert "adapter_config.json" not in names() | names("out/critic")
    assert gap_to_the_run(AutoModelForCausalLM.from_pretrained("out"), ppo) < CLOSE
    assert_values_of_the_run(AutoModelForTokenClassification.from_pretrained("out/critic").eval(), ppo)
    assert export(ppo, "--overwrite", "--no-critic").exit_code == 0
    assert not names() & {"critic", "model.safetensors"}


def test_full_training_with_its_chat_template(export, workspace):
    run = workspace.train(*SETTLED, "data.chat_template=say {{ messages[0].content }}")
    export(run)
    assert gap_to_the_run(AutoModelForCausalLM.from_pretrained("out"), run) < CLOSE
    tokenizer = AutoTokenizer.from_pretrained("out")
    assert tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "say a"


def test_a_tied_head_overrides_and_a_base_that_moved(export, workspace):
    save_tiny(Path("tied"), tie_word_embeddings=True)
    lora = "model.lora={rank: 2, alpha: 4, target_modules: [lm_head]}"
    run = workspace.train(*SETTLED, "model.path=./tied", lora, "model.config_overrides={rms_norm_eps: 0.1}")
    Path("tied").rename("moved")
    assert "name its new place with --base-model" in export(run, "--merge").stderr
    assert (
        "is not the file that the run was trained on" in export(run, "--merge", "--base-model", workspace.model).stderr
    )
    assert not any(Path().glob("*out*"))
    assert "load the adapter on out/base" in export(run, "--base-model", "moved").stderr
    assert gap_to_the_run(AutoPeftModelForCausalLM.from_pretrained("out"), run) < CLOSE
    assert export(run, "--merge", "--base-model", "moved", "--overwrite").exit_code == 0
    assert gap_to_the_run(AutoModelForCausalLM.from_pretrained("out"), run) < CLOSE


def test_a_hub_base_is_pinned_and_a_folder_in_its_place_is_checked(export, ppo, model_folder, monkeypatch):
    def base_of(*options):
        result = export(run, "--overwrite", *options)
        config = json.loads(Path("out/adapter_config.json").read_text())
        return config["base_model_name_or_path"], config["revision"], result.stderr

    run, other = Run(Path(shutil.copytree(ppo.folder, "r"))), save_tiny(Path("other"), seed=1)
    manifest = run.manifest
    manifest["model"] = {"path": "org/tiny", "revision": "c0ffee", "type": "llama"}
    (run.folder / "manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("cache").absolute()))
    assert base_of() == ("org/tiny", "c0ffee", "")
    assert "cannot check that other is org/tiny" in base_of("--base-model", other)[2]
    shutil.copytree(model_folder, "cache/models--org--tiny/snapshots/c0ffee")
    assert base_of("--base-model", model_folder) == (str(model_folder), None, "")
    assert "is not the file that the run was trained on" in base_of("--base-model", other)[2]
    manifest["model"]["weights_sha256"] = hub_weight_digests(manifest["model"])
    (run.folder / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree("cache")
    assert "is not the file that the run was trained on" in base_of("--base-model", other)[2]


def test_weights_are_exported_though_a_log_was_deleted(export, ppo):
    run = Run(Path(shutil.copytree(ppo.folder, "r")))
    (run.folder / "trajectories.jsonl").unlink()
    assert export(run).exit_code == 0


def test_a_vision_language_model(export, verlc, workspace):
    save_vision_model(Path("model"))
    write_picture_rows("pictures.parquet")
    run = workspace.train(*PPO, LORA, "model.path=./model", "data.train=pictures.parquet")
    assert "which vLLM leaves out" in verlc("export-adapter", "--run", run.folder, "--out", "adapter").stderr
    assert any("visual" in name for name in load_file("adapter/adapter_model.safetensors"))
    assert export(run, "--merge").exit_code == 0
    assert "processor_config.json" in names()
    bundle = json.loads(verlc("export-verl", "--run", run.folder, "--out", "bundle", "--json").stdout)
    assert bundle["launchable"]
    assert any("new value head" in loss for loss in bundle["not_carried"])
    log = run.folder / "trajectories.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[9:]))
    base = AutoModelForImageTextToText.from_pretrained("bundle/model/base")
    adapted = PeftModel.from_pretrained(base, "bundle/model/adapter").get_base_model()
    for model in (AutoModelForImageTextToText.from_pretrained("out"), adapted):
        assert_sampled_from(stock_logprobs(model, run), run, [IMAGE_TOKEN, IMAGE_TOKEN + 1], CLOSE)


def test_only_a_sound_checkpoint_is_exported(export, ppo):
    run = Run(Path(shutil.copytree(ppo.folder, "r")))
    weights = run.final / "critic/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert f"{weights} does not match its checksum" in export(run).stderr
    shutil.rmtree(run.final)
    assert "verlc train --resume r" in export(run).stderr
    assert names(".") == {"r"}


def test_nothing_but_an_earlier_export_is_replaced(export, verlc, ppo):
    export(ppo)
    assert "out already exists" in export(ppo).stderr
    Path("out/notes.txt").write_text("mine")
    assert "out/notes.txt is no part of an earlier export" in export(ppo, "--overwrite").stderr
    for out, message in (
        ("out/notes.txt", "is not a folder"),
        ("out/notes.txt/below", "cannot write out/notes.txt/below"),
        (".", "holds the working directory"),
        (ppo.folder, "is no part of an earlier export"),
        (ppo.final / "new", "is among the run's checkpoints"),
    ):
        assert message in verlc("export-adapter", "--run", ppo.folder, "--out", out, "--overwrite").stderr
    assert Path("out/notes.txt").read_text() == "mine"


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file() and file.name != "verlc-export.json")
    return {
        str(file.relative_to(folder)): file.read_bytes() if file.suffix == ".safetensors" else None for file in files
    }


@pytest.mark.parametrize(
    ("job", "options"), [(PPO, []), (PPO, ["--merge"]), ((*SETTLED, "advantage.estimator=gae"), [])]
)
def test_a_stopped_run_exports_what_a_finished_one_does(export, verlc, workspace, job, options):
    run = workspace.train(*job, "checkpoints.every=1")
    export(run, *options)
    expected = contents(Path("out").rename("finished"))
    shutil.rmtree(run.final)
    assert json.loads(export(run, "--json", *options).stdout)["run"]["checkpoint"] == "step-000002"
    assert contents("out") == expected
    assert not list(Path().glob(".out*"))
    assert json.loads(verlc("export-verl", "--run", run.folder, "--out", "bundle", "--json").stdout)["launchable"]


def test_any_sound_checkpoint_can_be_chosen(export, verlc, workspace):
    run = workspace.train(*SETTLED, LORA, "checkpoints.every=1")
    first = run.final.parent / "step-000001"
    assert "after iteration 1 of 2" in export(Run(first)).stderr
    assert gap_to_the_run(AutoPeftModelForCausalLM.from_pretrained("out"), run) < CLOSE

    def chosen(run, *options):
        return json.loads(export(run, "--overwrite", "--json", *options).stdout)["run"]["checkpoint"]

    assert chosen(run, "--checkpoint", "step-000001") == "step-000001"
    assert "choose from step-000001, step-000002, final" in export(run, "--overwrite", "--checkpoint", "x").stderr
    (run.final / "adapter_model.safetensors").unlink()
    assert chosen(run) == "step-000002"
    verlc("train", "--resume-from", first)
    assert chosen(Run(run.folder / "recovery-tails/001/step-000002")) == "step-000002"


@pytest.mark.parametrize("job", [[LORA], []], ids=["merged", "full"])
def test_a_whole_model_has_its_bases_type_unless_asked(export, workspace, job):
    model = tiny_model().bfloat16()
    model.model.norm.float()
    model.save_pretrained(save_tiny(Path("narrow")))
    run = workspace.train(*SETTLED, "model.path=./narrow", *job)
    export(run, "--merge", "--dtype", "float32")
    assert gap_to_the_run(AutoModelForCausalLM.from_pretrained("out"), run) < CLOSE
    exact = load_file(Path("out").rename("wide") / "model.safetensors")
    export(run, "--merge")
    assert AutoModelForCausalLM.from_pretrained("out").dtype == torch.bfloat16
    types = {name: weight.dtype for name, weight in load_file("narrow/model.safetensors").items()}
    rounded = {name: weight.to(types[name]) for name, weight in exact.items()}
    torch.testing.assert_close(load_file("out/model.safetensors"), rounded, rtol=0, atol=0)


def test_a_run_from_an_adapter_records_the_adapters_settings(verlc, workspace):
    start = workspace.train("model.lora={rank: 3, alpha: 5, target_modules: [v_proj, q_proj]}").final
    run = workspace.train(f"model.lora={{rank: 32, alpha: 64, adapter: {start}}}", "checkpoints.every=1")
    own = {"rank": 3, "alpha": 5, "target_modules": ["q_proj", "v_proj"]}
    assert own.items() <= run.manifest["recipe"]["model"]["lora"].items()
    assert verlc("train", "--resume-from", run.final.parent / "step-000002").exit_code == 0
    verlc("export-verl", "--run", run.final.parent / "step-000002", "--out", "bundle", "--merge")
    assert "lora_rank=3 " in Path("bundle/run.sh").read_text().replace("\n", " ")
