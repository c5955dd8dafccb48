"""One job as a script and as a recipe, with its files."""

import json
from pathlib import Path

SECRET = "hf_Zk3QmW8xLp2Rt7VbN5yHc9DsJ4aGe6UfT1"
SCRIPT = f"""#!/bin/bash
export HF_TOKEN={SECRET}
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo data.train_files=rows.jsonl data.val_files=rows.jsonl \\
  data.train_batch_size=4 data.max_response_length=4 actor_rollout_ref.actor.ppo_mini_batch_size=2 \\
  actor_rollout_ref.model.path=tiny actor_rollout_ref.rollout.n=2 actor_rollout_ref.rollout.name=vllm \\
  actor_rollout_ref.actor.use_dynamic_bsz=True trainer.total_epochs=1 trainer.logger=console \\
  trainer.val_before_train=False reward.custom_reward_function.path=reward.py "$@"
"""
RECIPE = """recipe_format: 1
model: {path: "???", lora: {rank: 4, alpha: 8}}
data: {train: [rows.jsonl]}
sampling: {samples_per_prompt: 2}
loss: {policy: gspo, dual_clip: null, aggregation: seq-mean-token-mean}
schedule: {prompts_per_iteration: 4, prompts_per_update: 2}
"""


def write_inputs():
    row = {"prompt": [{"role": "user", "content": "say a"}], "reward_model": {"ground_truth": "a"}, "data_source": "x"}
    Path("rows.jsonl").write_text((json.dumps(row) + "\n") * 8)
    Path("reward.py").write_text("def compute_score(solution_str, **rest):\n    return len(solution_str)\n")
    Path("run.sh").write_text(SCRIPT)
    Path("recipe.yaml").write_text(RECIPE)
