#!/usr/bin/env bash
# A verl job small enough for a laptop: GRPO teaches a 135M model to answer "What is a + b?".
# Its data comes from: verlc data sample --reward-profile addition --rows 64 --out data/addition.parquet
# verlc: profile=verl-0.9.0
set -euo pipefail

prompts=4
samples=8

python3 -m verl.trainer.main_ppo \
    algorithm.adv_estimator=grpo \
    data.train_files=data/addition.parquet \
    data.val_files=data/addition.parquet \
    data.train_batch_size=$prompts \
    data.max_prompt_length=96 \
    data.max_response_length=8 \
    reward.custom_reward_function.path=pkg://verlc_runtime.rewards.addition \
    reward.custom_reward_function.name=compute_score \
    actor_rollout_ref.model.path=HuggingFaceTB/SmolLM2-135M-Instruct \
    actor_rollout_ref.model.lora_rank=8 \
    actor_rollout_ref.model.lora_alpha=16 \
    actor_rollout_ref.model.enable_gradient_checkpointing=False \
    actor_rollout_ref.actor.optim.lr=1e-3 \
    actor_rollout_ref.actor.ppo_mini_batch_size=$prompts \
    actor_rollout_ref.actor.use_dynamic_bsz=True \
    actor_rollout_ref.rollout.name=vllm \
    actor_rollout_ref.rollout.n=$samples \
    actor_rollout_ref.rollout.tensor_model_parallel_size=1 \
    trainer.n_gpus_per_node=1 \
    trainer.logger=console \
    trainer.total_training_steps=10 \
    trainer.save_freq=10 \
    "$@"
