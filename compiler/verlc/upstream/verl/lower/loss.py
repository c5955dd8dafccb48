"""Lowering verl's loss: its formula, its bounds, and how token losses become one number."""

from __future__ import annotations

from verlc.core.trees import MISSING
from verlc.recipe.normal import SUM_NORM, is_read
from verlc.upstream.lower.report import Verdict
from verlc.upstream.lower.state import Lowering
from verlc.upstream.rows import lower_choice, note_unread
from verlc.upstream.verl.lower.correction import ACTOR, put_correction

_BY_SEQUENCE = "seq-mean-token-mean"


def put_policy_loss(job: Lowering) -> None:
    if policy := put_correction(job):
        job.recipe.setdefault("loss.policy", policy)
    else:
        policy = lower_choice(job, "loss.policy", job.key("loss.policy"))
    for field in ("loss.clip_low", "loss.clip_high"):
        if is_read(field, job.recipe) and job.get(key := job.key(field)) is None:
            fallback = f"{ACTOR}.clip_ratio"
            job.convert(field, job.number(fallback), fallback, key, why="`clip_ratio` stands in for a null bound")
    if policy == "gspo":
        job.put("loss.dual_clip", None)
        note_unread(job, job.key("loss.dual_clip"), policy)
    if policy == "dro" and job.get(key := job.key("loss.dro_beta")) is None:
        job.put("loss.dro_beta", MISSING, key)
        job.reject(key, f"the `dro` loss has no default for `{key}`", "set it above 0")


def put_aggregation(job: Lowering) -> None:
    """Some losses aggregate in one fixed way. The configured mode then applies only to the entropy and KL terms."""
    key, policy = job.key(target := "loss.aggregation"), job.recipe["loss.policy"]
    if forced := job.behaviour.forced_aggregation.get(str(policy)):
        target = "loss.regulariser_aggregation"
        job.put("loss.aggregation", forced)
    mode = lower_choice(job, target, key, "aggregation")
    if forced and mode != forced and job.known(key):
        why = f"`{policy}` always takes `{forced}`, so this acts on the entropy and KL terms alone"
        job.note(key, Verdict("conformant", why, target))
    if mode == SUM_NORM or not job.known(key):
        job.copy(job.key("loss.scale_tokens"), "loss.scale_tokens")
    if not (job.has_legacy_workers and job.known(key)):
        return
    if not forced or job.get(job.key("kl.in_loss")) or job.get(job.key("loss.entropy_coef")):
        follow_micro_batches(job, ACTOR, mode, target)
    if forced:
        follow_micro_batches(job, ACTOR, forced, "loss.aggregation")


def follow_micro_batches(job: Lowering, worker: str, mode: str, target: str) -> None:
    """Legacy workers aggregate within each micro-batch and average the results, so its size is part of the maths."""
    size, mode_key = _micro_batch_size(job, worker), f"{worker}.loss_agg_mode"
    size_key, reason = f"{worker}.ppo_micro_batch_size_per_gpu", None
    if mode == "token-mean" and size == 1:
        why = f"verl takes the mean within each micro-batch, which here is one sequence; that is `{_BY_SEQUENCE}`"
        job.convert(target, _BY_SEQUENCE, mode_key, size_key, why=why)
    elif mode == "token-mean":
        reason = "verl averages the micro-batches' token means; the runtime takes one mean over all the tokens"
    elif mode == SUM_NORM and not job.behaviour.sum_norm_counts_sequences:
        limit = job.recipe["sampling.max_response_tokens"]
        if size and worker == ACTOR and isinstance(limit, int) and limit > 0:
            why = f"verl does not divide by the {size} sequences of a micro-batch, so the divisor is {limit} / {size}"
            job.convert("loss.scale_tokens", limit / size, size_key, why=why)
        else:
            reason = (
                "verl does not divide by the number of sequences in a micro-batch; the runtime does, so its loss is "
                "smaller by that factor"
            )
    elif size is None and job.get(f"{worker}.use_dynamic_bsz") and job.engine == "megatron":
        reason = "verl weights every micro-batch alike, whatever it holds; the runtime weights every sequence alike"
    if reason:
        job.note(mode_key, Verdict("approximate", reason, target))


def _micro_batch_size(job: Lowering, worker: str) -> int | None:
    """Sequences in each micro-batch; None if that varies, or depends on the number of GPUs."""
    size = job.get(f"{worker}.ppo_micro_batch_size_per_gpu")
    is_fixed = not job.get(f"{worker}.use_dynamic_bsz") and job.get(f"{worker}.ppo_micro_batch_size") is None
    return size if is_fixed and isinstance(size, int) and size > 0 else None
