recipe_format: 1
name: null

model:
  path: ./model
  tokenizer: null
  trust_remote_code: false
  config_overrides: {}
  lora:
    rank: 2
    alpha: 4.0
    target_modules: [v_proj]
    exclude_modules: null
    adapter: null
  freeze_vision_tower: false

data:
  train: [rows.jsonl]
  layout: verl
  prompt_key: prompt
  answer_key: answer
  image_key: images
  image_dir: null
  min_pixels: null
  max_pixels: null
  prompt_template: null
  chat_template: null
  chat_template_kwargs: {}
  max_prompt_tokens: 512
  overlong: drop
  max_rows: null
  shuffle: true
  seed: 0

sampling:
  samples_per_prompt: 2
  max_response_tokens: 4
  temperature: 1.0
  top_p: 1.0
  top_k: null
  ignore_eos: false
  overlap: false
  seed: 0

reward:
  function: reward.py:compute_score
  signature: verl
  kwargs: {}
  skip_special_tokens: true
  timeout_seconds: 600.0
  model: null
  length_penalty: null

advantage:
  estimator: grpo
  divide_by_std: true
  gamma: 1.0
  lam: 1.0
  components: {}

loss:
  policy: clipped
  clip_low: 0.2
  clip_high: 0.2
  dual_clip: 3.0
  aggregation: token-mean
  regulariser_aggregation: null
  scale_tokens: null
  entropy_coef: 0.0
  tau_positive: 1.0
  tau_negative: 1.05
  dro_beta: null
  covariance_share: 0.0002
  covariance_low: 1.0
  covariance_high: 5.0
  covariance_kl_coef: 0.1

kl:
  in_loss: null
  in_reward: null

correction:
  old_policy: learner
  weights: null
  reject: []
filter: null
critic: null

optimizer:
  lr: 0.02
  betas: [0.9, 0.999]
  eps: 1.0e-8
  weight_decay: 0.01
  max_grad_norm: 1.0
  lr_schedule: constant
  warmup_iterations: null
  warmup_ratio: 0.0
  min_lr_ratio: 0.0
  cosine_cycles: 0.5
  first_step: 0

schedule:
  prompts_per_iteration: 2
  prompts_per_update: 2
  passes: 1
  shuffle_updates: false
  epochs: 1
  max_iterations: null
  frozen_iterations: 0
validation: null

logging:
  to: [console]
  project: verlc
  token_records: 1.0

checkpoints:
  every: 1
  keep: null

placement:
  backend: local
  workers: 1
  engine: embedded
  device: cpu
  precision: float32
  micro_batch_tokens: 4096
  generation_batch: 64
  gradient_checkpointing: false
  gpu_kernels: true
  offload: false
  restarts: 2
  vllm:
    tensor_parallel: 1
    own_replicas: null
    memory_share: 0.5
    options: {}
