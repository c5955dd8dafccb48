"""The part of verl's dialect that makes the loss: its formula, its bounds, and how token losses become one number."""

from __future__ import annotations

from verlc.core.trees import MISSING
from verlc.upstream.lower import common, objective
from verlc.upstream.lower.objective import READERS
from verlc.upstream.lower.state import Lowering, Verdict
from verlc.upstream.verl.lower.correction import LOSS_MODE, put_correction
from verlc.upstream.verl.lower.engine import ACTOR

_MODE, _SCALE = f"{ACTOR}.loss_agg_mode", f"{ACTOR}.loss_scale_factor"
NORMED, _BY_SEQUENCE = "seq-mean-token-sum-norm", "seq-mean-token-mean"


def put_loss(job: Lowering) -> None:
    if policy := put_correction(job):
        job.recipe.setdefault("loss.policy", policy)
    else:
        policy = common.put_choice(job, "loss.policy", LOSS_MODE, "policy")
    objective.put_parameters(job, "loss", policy, LOSS_MODE)
    if policy == "dro" and job.get(key := f"{ACTOR}.policy_loss.dro_beta") is None:
        job.recipe["loss.dro_beta"] = MISSING
        job.reject(key, f"the `dro` loss has no default for `{key}`", "set it above 0")
    _put_bounds(job, policy)
    _put_aggregation(job, policy)


def _put_bounds(job: Lowering, policy: str) -> None:
    for side in ("low", "high"):
        key, fallback = f"{ACTOR}.clip_ratio_{side}", f"{ACTOR}.clip_ratio"
        if policy not in READERS[f"loss.clip_{side}"]:
            objective.note_unread(job, key, policy)
        elif job.get(key) is None:
            why = "`clip_ratio` stands in for a null bound"
            job.put(f"loss.clip_{side}", job.number(fallback), fallback, key, kind="conformant", why=why)
        else:
            job.copy(key, f"loss.clip_{side}")
    key = f"{ACTOR}.clip_ratio_c"
    if policy == "gspo":
        job.put("loss.dual_clip", None)
    if policy in READERS["loss.dual_clip"] and policy != "gspo":
        common.put_cap(job, "loss.dual_clip", key)
    else:
        objective.note_unread(job, key, policy)


def _put_aggregation(job: Lowering, policy: str) -> None:
    """Some losses aggregate in one fixed way, and the configured mode is then left with the entropy and KL terms."""
    target = "loss.aggregation"
    if forced := job.overlay.forced_aggregation.get(policy):
        target = "loss.regulariser_aggregation"
        job.put("loss.aggregation", forced)
    mode = common.put_choice(job, target, _MODE, "aggregation")
    if forced and mode != forced and job.known(_MODE):
        why = f"`{policy}` always takes `{forced}`, so this acts on the entropy and KL terms alone"
        job.note(_MODE, Verdict("conformant", why, target))
    if mode == NORMED or not job.known(_MODE):
        job.copy(_SCALE, "loss.scale_tokens")
    if not (job.has_legacy_workers and job.known(_MODE)):
        return
    if not forced or job.get(f"{ACTOR}.use_kl_loss") or job.get(f"{ACTOR}.entropy_coeff"):
        follow_micro_batches(job, ACTOR, mode, target)
    if forced:
        follow_micro_batches(job, ACTOR, forced, "loss.aggregation")


def follow_micro_batches(job: Lowering, worker: str, mode: str, target: str) -> None:
    """Legacy workers aggregate within each micro-batch and average the results, so its size is part of the maths."""
    size, mode_key = _micro_batch_size(job, worker), f"{worker}.loss_agg_mode"
    size_key, reason = f"{worker}.ppo_micro_batch_size_per_gpu", None
    if mode == "token-mean" and size == 1:
        why = f"verl takes the mean within each micro-batch, which here is one sequence; that is `{_BY_SEQUENCE}`"
        job.put(target, _BY_SEQUENCE, mode_key, size_key, kind="conformant", why=why)
    elif mode == "token-mean":
        reason = "verl averages the micro-batches' token means; the runtime takes one mean over all the tokens"
    elif mode == NORMED and not job.overlay.dialect.sum_norm_counts_sequences:
        limit = job.recipe["sampling.max_response_tokens"]
        if size and worker == ACTOR and isinstance(limit, int) and limit > 0:
            why = f"verl does not divide by the {size} sequences of a micro-batch, so the divisor is {limit} / {size}"
            job.put("loss.scale_tokens", limit / size, size_key, kind="conformant", why=why)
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
