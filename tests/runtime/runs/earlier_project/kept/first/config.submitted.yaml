recipe_format: 1
model: {path: ./model, lora: {rank: 2, alpha: 4, target_modules: [v_proj]}}
data: {train: [rows.jsonl]}
sampling: {samples_per_prompt: 2, max_response_tokens: 4}
reward: {function: "reward.py:compute_score"}
optimizer: {lr: 0.02}
schedule: {prompts_per_iteration: 2, prompts_per_update: 2}
checkpoints: {every: 1}
placement: {device: cpu}
