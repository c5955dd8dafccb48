"""The part of verl's dialect that turns token losses into one number."""

from __future__ import annotations

from verlc.lower import common
from verlc.lower.state import Lowering, Verdict
from verlc.lower.verl_engine import ACTOR

_MODE, _SCALE = f"{ACTOR}.loss_agg_mode", f"{ACTOR}.loss_scale_factor"
_MICRO, _DYNAMIC = f"{ACTOR}.ppo_micro_batch_size_per_gpu", f"{ACTOR}.use_dynamic_bsz"
_NORMED = "seq-mean-token-sum-norm"


def put_aggregation(job: Lowering) -> None:
    mode = common.put_choice(job, "loss.aggregation", _MODE, "aggregation")
    if mode == _NORMED or not job.known(_MODE):
        job.copy(_SCALE, "loss.scale_tokens")
    if job.has_legacy_workers and job.known(_MODE):
        _follow_micro_batches(job, mode)


def _follow_micro_batches(job: Lowering, mode: str) -> None:
    """Legacy workers aggregate within each micro-batch and average the results, so its size is part of the maths."""
    size = _micro_batch_size(job)
    if mode == "token-mean" and size == 1:
        why = "verl takes the mean within each micro-batch, which here is one sequence; that is `seq-mean-token-mean`"
        job.put("loss.aggregation", "seq-mean-token-mean", _MODE, _MICRO, kind="conformant", why=why)
    elif mode == "token-mean":
        _differs(job, "verl averages the micro-batches' token means; the runtime takes one mean over all the tokens")
    elif mode == _NORMED and not job.overlay.dialect.sum_norm_counts_sequences:
        _put_divisor(job, size)
    elif size is None and job.get(_DYNAMIC) and job.engine == "megatron":
        _differs(
            job, "verl weights every micro-batch alike, whatever it holds; the runtime weights every sequence alike"
        )


def _put_divisor(job: Lowering, size: int | None) -> None:
    """A micro-batch's loss is its sum over the response limit, and the update's is the mean of those."""
    limit = job.recipe["sampling.max_response_tokens"]
    if size is None or not isinstance(limit, int) or limit < 1:
        reason = (
            "verl does not divide by the number of sequences in a micro-batch; the runtime does, so its loss is "
            "smaller by that factor"
        )
        _differs(job, reason)
    else:
        why = f"verl does not divide by the {size} sequences of a micro-batch, so the divisor is {limit} / {size}"
        job.put("loss.scale_tokens", limit / size, _MICRO, kind="conformant", why=why)


def _micro_batch_size(job: Lowering) -> int | None:
    """Sequences in each micro-batch; None if that varies, or depends on the number of GPUs."""
    size = job.get(_MICRO)
    is_fixed = not job.get(_DYNAMIC) and job.get(f"{ACTOR}.ppo_micro_batch_size") is None
    return size if is_fixed and isinstance(size, int) and size > 0 else None


def _differs(job: Lowering, reason: str) -> None:
    job.note(_MODE, Verdict("approximate", reason, "loss.aggregation"))
