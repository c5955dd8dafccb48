# PPO with LoRA for verl 0.9.0, small enough for a CPU once imported.
# Two iterations of two prompts and two samples: 8 trajectories, 4 actor updates and 4 critic updates.
# verlc: profile=verl-0.9.0
data:
  train_files: data/rl-prompts.parquet
  val_files: data/rl-prompts.parquet
  train_batch_size: 2
  max_prompt_length: 256
  max_response_length: 32
  seed: 1
  apply_chat_template_kwargs:
    enable_thinking: false

actor_rollout_ref:
  model:
    path: Qwen/Qwen3-0.6B
    lora_rank: 8
    lora_alpha: 16
    enable_gradient_checkpointing: false
  actor:
    ppo_mini_batch_size: 1
    use_dynamic_bsz: true
    use_kl_loss: true
    kl_loss_coef: 0.001
    kl_loss_type: low_var_kl
    optim:
      lr: 1.0e-5
  rollout:
    name: vllm
    n: 2
    temperature: 1.0
    tensor_model_parallel_size: 1
    load_format: safetensors

critic:
  model:
    path: Qwen/Qwen3-0.6B
    lora_rank: 8
    lora_alpha: 16
    enable_gradient_checkpointing: false
  optim:
    lr: 1.0e-4

algorithm:
  adv_estimator: gae

reward:
  custom_reward_function:
    path: pkg://verlc_runtime.rewards.target_length
    name: compute_score

trainer:
  experiment_name: ppo
  nnodes: 1
  n_gpus_per_node: 1
  # Two epochs are enough for two iterations even with a file of two rows.
  total_epochs: 2
  total_training_steps: 2
  save_freq: 1
  val_before_train: false
  logger: [console]
