# verlc: profile=verl-0.9.0

python3 -m verl.trainer.main_ppo \
  algorithm.adv_estimator=grpo \
  actor_rollout_ref.rollout.name=vllm \
  actor_rollout_ref.rollout.n=4 \
  actor_rollout_ref.actor.use_dynamic_bsz=True \
  ++actor_rollout_ref.actor.zzz=1 ++actor_rollout_ref.actor.zzz=2 \
  ++actor_rollout_ref.actor.zzz=3
echo done
