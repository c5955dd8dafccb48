"""Small jobs and real files for them, in the current folder."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from verlc.core.caching import start_run
from verlc.lint.job import load_job
from verlc.lint.rules import environment, local_files
from verlc.upstream.profiles import profile_ids

VERL, EASYR1 = profile_ids("verl"), profile_ids("easyr1")
QWEN = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
}
QWEN_VL = {
    "architectures": ["Qwen2_5_VLForConditionalGeneration"],
    "model_type": "qwen2_5_vl",
    "text_config": {"num_attention_heads": 28, "num_key_value_heads": 4, "max_position_embeddings": 32768},
    "vision_config": {"patch_size": 14, "spatial_merge_size": 2},
}
VERL_ROW = {
    "prompt": [{"role": "user", "content": "2 + 3?"}],
    "data_source": "openai/gsm8k",
    "reward_model": {"ground_truth": "5"},
}
EASYR1_ROW = {"prompt": "2 + 3?", "answer": "5"}
_BASES = {
    "verl": "verl.trainer.main_ppo actor_rollout_ref.rollout.name=vllm algorithm.adv_estimator=grpo "
    "actor_rollout_ref.model.path=./model",
    "easyr1": "verl.trainer.main worker.actor.model.model_path=./model data.train_files=org/set data.val_files=org/set "
    "worker.reward.reward_function=/cluster/rl/reward.py:compute_score",
}


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_rows(name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    else:
        write(name, "".join(json.dumps(row) + "\n" for row in rows))


def config_for(profile, words="", before="", **options):
    """Of a script. `@` stands for `actor_rollout_ref.` at the start of a word."""
    words = f" {words}".replace(" @", " actor_rollout_ref.").replace(" +@", " +actor_rollout_ref.")
    write("run.sh", f"{before}\npython3 -m {_BASES[profile.partition('-')[0]]}{words}\n")
    start_run()
    job = load_job("run.sh", profile=profile, **options)
    assert not job.load_errors
    (config,) = job.configs
    return config


def findings(profile, words="", before=""):
    config = config_for(profile, words, before)
    return [*local_files.check(config), *environment.check(config)]


def only(profile, words="", before=""):
    (found,) = findings(profile, words, before)
    return found


def verdict(profile, words="", before=""):
    return [f"{found.severity} {found.code}" for found in findings(profile, words, before)]
