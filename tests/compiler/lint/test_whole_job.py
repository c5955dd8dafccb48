"""Each record about the whole job gives one finding, from the first release that has the fault to the last.

In a case's words, a later one replaces an earlier one for its key, and `-KEY` takes it out.
"""

import json
import re
from pathlib import Path

import pytest

from tests.compiler.lint.jobs import CRITIC, EASYR1_GRPO, GRPO, KL, spelt_out
from tests.compiler.lint.local_files.jobs import QWEN, VERL_ROW, write, write_rows
from verlc.core.files import read_bundled
from verlc.frontend.launch import Environment
from verlc.lint.fault_table import fault_table
from verlc.lint.job import load_job
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.inherit import alternatives

VERL = profile_ids("verl")[::-1]
SUBJECTS = ("combinations", "model", "tools", "schedules", "checkpoints", "environment", "unread")
KINDS = ("choices", "requirements", "relations")
IGNORED = ("dead", "overwritten", "shadowed", "inactive")
SHORT = {
    "KL": KL,
    "CRITIC": f"{CRITIC} critic.model.path=org/critic",
    "FUSED": "M.use_fused_kernels=true M.use_remove_padding=true",
    "ULYSSES": "A.ulysses_sequence_parallel_size=2 M.use_remove_padding=true",
    "LORA": "M.lora_rank=8",
    "MOE": "M.path=Qwen/Qwen3-30B-A3B",
    "MEGATRON": "--config-name=ppo_megatron_trainer",
    "ASYNC_MEGATRON": "--config-name=fully_async_ppo_megatron_trainer",
    "SERVED": "R.mode=async data.return_raw_chat=true",
    "TOOLS": "R.multi_turn.enable=true R.multi_turn.tool_config_path=/cluster/tools.yaml data.return_raw_chat=true",
    "SEPARATE": "trainer.v1.trainer_mode=separate_async trainer.v1.separate_async.parameter_sync_step=2 R.nnodes=1 "
    "R.checkpoint_engine.backend=nccl",
    "ONE_STEP_OFF": "@one_step_off_policy.main_ppo actor_rollout_ref.hybrid_engine=false",
    "ASYNC_ENTRY": "@fully_async_policy.fully_async_main actor_rollout_ref.hybrid_engine=false data.train_batch_size=0 "
    "R.mode=async R.calculate_log_probs=true",
    "FULLY_ASYNC": "ASYNC_ENTRY rollout.total_rollout_steps=12800",
    "ENGINE": "++trainer.use_legacy_worker_impl=disable",
    "TEACHER": "distillation.enabled=true distillation.n_gpus_per_node=2 distillation.nnodes=1 "
    "distillation.teacher_models.teacher_model.model_path=Qwen/Qwen2.5-7B",
    "SEGMENTS": "$PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
}
LINES = Path(__file__).with_name("whole_job_cases.txt").read_text().splitlines()
CASES = [[part.strip() for part in line.split("|")] for line in LINES if line and not line.startswith("#")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    models = {
        "llava": {"model_type": "llava", "vision_config": {}},
        "experts": {"vocab_size": 1000, "hidden_size": 64},
        "awq": {"quantization_config": {"quant_method": "awq"}},
        "remote": {"model_type": "internlm2", "auto_map": {"AutoConfig": "own.Config"}},
    }
    templates = {"base": None, "plain": "{{ messages }}", "coder": "{{ tools }}<tool_call><function="}
    for name in (*models, *templates):
        write(folder / name / "config.json", QWEN | models.get(name, {}))
    for name, template in templates.items():
        write(folder / name / "tokenizer_config.json", {"chat_template": template})
    header = json.dumps({"gate_up_proj": {"shape": [128, 4096, 3072]}}).encode()
    (folder / "experts/model-1.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    write_rows(str(folder / "rows.parquet"), [VERL_ROW] * 64)
    return folder


def words_in(text):
    for word in text.split():
        if size := re.fullmatch(r"([TP]P)=(\d+)", word):
            yield f"A.megatron.{'tensor' if size[1] == 'TP' else 'pipeline'}_model_parallel_size={size[2]}"
        else:
            yield from words_in(SHORT[word]) if word in SHORT else [word]


def findings(profile, text):
    by_key = {}
    for word in words_in(f"{GRPO if profile in VERL else EASYR1_GRPO} {text}"):
        word = spelt_out(re.sub(r"^a\.", "worker.actor.", word))
        if word.startswith("-") and not word.startswith("--"):
            del by_key[word[1:]]
        else:
            by_key[word.lstrip("+").partition("=")[0]] = word
    modules = load_profile(profile).facts("modules")
    if "verl.workers.fsdp_workers" not in modules:
        by_key.pop("trainer.use_legacy_worker_impl", None)
    entry = next((key[1:] for key in by_key if key.startswith("@")), None)
    module = entry and next((name for name in modules if name.endswith(entry)), None)
    variables = dict(word[1:].split("=") for word in by_key.values() if word.startswith("$"))
    words = sorted((word for word in by_key.values() if word[0] not in "@$"), key=lambda word: word[0] != "-")
    if entry and not module:
        return None
    job = load_job(None, words, profile=profile, module=module, environment=Environment(variables))
    return None if job.load_errors else {found.message: found for found in job.diagnostics}


def record_in(profile, name):
    table = fault_table(load_profile(profile))
    group, _, entry = name.partition(".")
    if group in IGNORED:
        return table[group].get(entry)
    kinds = table["training"].get(group, {})
    return next((kinds[kind][entry] for kind in KINDS if entry in kinds.get(kind, {})), None)


def says_so(record, found):
    text = record.get("says") or record.get("which") or "upstream does not know"
    return max(re.split(r"\{[\w.]+=?\}", text), key=len) in found.message


def releases(span):
    if span == "easyr1":
        return profile_ids("easyr1")
    first, _, last = span.partition("-")
    return VERL[VERL.index(f"verl-{first}") : VERL.index(f"verl-{last}") + 1 if last else None]


@pytest.mark.parametrize(("name", "span", "sound", "breaking"), CASES, ids=[f"{case[0]}:{case[1]}" for case in CASES])
def test_a_record_gives_one_finding(files, monkeypatch, name, span, sound, breaking):
    monkeypatch.chdir(files)
    monkeypatch.setenv("HOME", str(files))
    having = releases(span)
    for profile in dict.fromkeys([having[0], having[-1]]):
        before, after = findings(profile, sound), findings(profile, f"{sound} {breaking}")
        assert None not in (before, after), profile
        record = record_in(profile, name)
        assert not any(says_so(record, found) for found in before.values()), profile
        new = [found for message, found in after.items() if message not in before]
        own = [found for found in new if says_so(record, found)]
        others = [found.message for found in new if found not in own and found.code != "known-bug"]
        assert (len(own), others) == (1, []), profile
    # The next release has fixed it, or no longer takes the words.
    if span != "easyr1" and having[-1] != VERL[-1] and [case[0] for case in CASES].count(name) == 1:
        later = findings(VERL[VERL.index(having[-1]) + 1], f"{sound} {breaking}") or {}
        assert not any(says_so(record, found) for found in later.values())


def test_every_record_has_a_case():
    names = set()
    for profile in map(load_profile, profile_ids()):
        for file in (file for file in profile.folder.glob("overlay/faults/*.toml") if file.stem in SUBJECTS):
            table = read_bundled(file)
            tables = [(kind, table.get(kind, {})) for kind in IGNORED]
            groups = ((name, group) for name, group in table.get("training", {}).items() if name != "drop")
            tables += [(name, group.get(kind, {})) for name, group in groups for kind in KINDS]
            for prefix, entries in tables:
                whole = (name for name, entry in entries.items() if re.search('"(says|of)"', json.dumps(entry)))
                names.update(f"{prefix}.{name}" for name in alternatives(*whole))
    assert names == {case[0] for case in CASES}
