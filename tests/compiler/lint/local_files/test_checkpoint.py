import shutil
from pathlib import Path

import pytest

from tests.compiler.lint.local_files.jobs import QWEN, VERL_ROW, only, verdict, write, write_rows

NEW, EASYR1 = "verl-0.9.0", "easyr1-b44b311"
FOLDER = "trainer.default_local_dir=./ckpt trainer.n_gpus_per_node=2"
ACTOR = "ckpt/global_step_4/actor"
ERROR, WARNING = ["error resume-checkpoint"], ["warning resume-checkpoint"]


@pytest.fixture(autouse=True)
def saved(empty_machine):
    for part in ("model", "optim", "extra_state"):
        for rank in range(2):
            write(f"{ACTOR}/{part}_world_size_2_rank_{rank}.pt", "")
    write("ckpt/global_step_4/data.pt", "")
    write("ckpt/latest_checkpointed_iteration.txt", "4\r\n")


@pytest.mark.parametrize("profile", ["verl-0.4.1", "verl-0.9.1"])
def test_shards_need_the_same_number_of_gpus(profile):
    assert verdict(profile, FOLDER) == []
    assert "shards for 2 GPUs, but the job has 4" in only(profile, f"{FOLDER} trainer.nnodes=2").message
    assert verdict(profile, f"{FOLDER} trainer.nnodes=2 trainer.resume_mode=disable") == []
    assert verdict(profile, "trainer.resume_mode=resume_path trainer.resume_from_path=ckpt/global_step_4") == ERROR


def test_easyr1_has_its_own_tracker_and_loads_every_part():
    words = "trainer.save_checkpoint_path=./ckpt trainer.n_gpus_per_node=2"
    write("ckpt/checkpoint_tracker.json", {"best_global_step": 2, "last_global_step": 4})
    assert verdict(EASYR1, words) == []
    assert verdict(EASYR1, f"{words} trainer.nnodes=2") == ERROR
    assert verdict(EASYR1, f"{words} trainer.nnodes=2 trainer.find_last_checkpoint=false") == []
    for file in Path(ACTOR).glob("optim*"):
        file.unlink()
    assert "no shards for `optimizer`" in only(EASYR1, words).message


def test_only_the_parts_that_are_loaded_must_be_whole():
    Path(f"{ACTOR}/optim_world_size_2_rank_1.pt").unlink()
    assert "only 1 of the 2 shards" in only(NEW, FOLDER).message
    assert verdict(NEW, f"{FOLDER} trainer.n_gpus_per_node=1 trainer.nnodes=2") == []
    assert verdict(NEW, f"{FOLDER} @actor.checkpoint.load_contents=[model]") == []
    assert "untrained weights" in only(NEW, f"{FOLDER} @actor.checkpoint.save_contents=[hf_model]").message


def test_another_engines_checkpoint_cannot_be_loaded():
    assert "FSDP saved" in only(NEW, f"model_engine=megatron {FOLDER}").message
    write(f"{ACTOR}/fsdp_config.json", {"FSDP_version": 2})
    assert verdict(NEW, FOLDER) == WARNING
    assert verdict(NEW, f"{FOLDER} @actor.strategy=fsdp2") == []
    shutil.rmtree(ACTOR)
    write(f"{ACTOR}/dist_ckpt/.metadata", "")
    assert "Megatron saved" in only(NEW, FOLDER).message


def test_the_checkpoint_must_be_of_the_same_model_adapters_and_roles():
    assert "no critic" in only(NEW, f"{FOLDER} algorithm.adv_estimator=gae").message
    write("model/config.json", QWEN | {"hidden_size": 896})
    write(f"{ACTOR}/huggingface/config.json", {"hidden_size": 896})
    write(f"{ACTOR}/lora_train_meta.json", {"r": 16})
    assert "rank 16" in only(NEW, FOLDER).message
    assert verdict(NEW, f"{FOLDER} @model.lora_rank=16") == []
    assert verdict(NEW, f"{FOLDER} @model.lora_rank=16 @model.path=Qwen/Qwen3-4B") == WARNING
    write(f"{ACTOR}/huggingface/config.json", {"hidden_size": 1536})
    assert "`hidden_size` of 1536" in only(NEW, FOLDER).message


def test_saved_steps_that_the_tracker_does_not_name_are_overlooked():
    write("ckpt/latest_checkpointed_iteration.txt", "6")
    assert "starts again from 0" in only(NEW, FOLDER).message
    Path("ckpt/latest_checkpointed_iteration.txt").unlink()
    assert verdict(NEW, FOLDER) == WARNING
    named = only(NEW, "trainer.resume_mode=resume_path trainer.resume_from_path=ckpt/global_step_40")
    assert named.help == "the latest is `global_step_4`"


@pytest.mark.parametrize(("profile", "skips"), [("verl-0.6.1", False), ("verl-0.7.0", True), ("verl-0.8.0", False)])
def test_the_step_is_held_against_the_epochs(profile, skips):
    write_rows("rows.parquet", [VERL_ROW] * 8)
    words = f"{FOLDER} data.train_files=rows.parquet data.train_batch_size=2"
    assert verdict(profile, words) == WARNING * skips
    assert verdict(profile, f"{words} data.train_batch_size=1") == []
    assert "already over" in only(profile, f"{words} trainer.total_epochs=1").message
    assert "already over" in only(profile, f"{FOLDER} trainer.total_training_steps=4").message
    assert verdict(profile, f"{FOLDER} trainer.total_training_steps=4 trainer.val_only=true") == []
