recipe_format: 1

model:
  path: ./model
  lora:
    rank: 2
    alpha: 4.0
    target_modules: [v_proj]

data:
  train: [rows.jsonl]
  max_prompt_tokens: 512

sampling:
  samples_per_prompt: 2
  max_response_tokens: 4

reward:
  function: reward.py:compute_score

advantage:
  estimator: grpo

loss:
  clip_low: 0.2
  clip_high: 0.2
  aggregation: token-mean

optimizer:
  lr: 0.02

schedule:
  prompts_per_iteration: 2
  prompts_per_update: 2
  epochs: 1

checkpoints:
  every: 1

placement:
  device: cpu
