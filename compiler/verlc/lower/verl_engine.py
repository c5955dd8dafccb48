"""The part of verl's dialect that differs by training engine: the optimiser and LoRA."""

from __future__ import annotations

from verlc.lower import common, paths
from verlc.lower.overlay import Engine
from verlc.lower.state import Lowering, Verdict
from verlc.recipe.model import Optimizer

ACTOR = "actor_rollout_ref.actor"


def put_optimizer(job: Lowering, engine: Engine) -> None:
    section = f"{ACTOR}.optim"
    legacy = job.overlay.legacy_engines.get(job.engine or "") if job.has_legacy_workers else None
    if engine.betas:
        job.copy(engine.betas, "optimizer.betas")
    else:
        keys = [key if key and job.get(key) is not None else None for key in (engine.beta1, engine.beta2)]
        betas = [job.number(key) if key else default for key, default in zip(keys, Optimizer().betas, strict=True)]
        job.put("optimizer.betas", betas, *filter(None, keys))
    if engine.eps and job.get(engine.eps) is not None:
        job.copy(engine.eps, "optimizer.eps")
    clip_key = _first_given(job, (legacy or engine).clip)
    common.put_cap(job, "optimizer.max_grad_norm", clip_key, engine.zero_disables_clipping)
    fewest = 0 if legacy and legacy.zero_warmup_is_none else 1
    _put_warmup(job, engine.warmup_steps, f"{section}.lr_warmup_steps_ratio", fewest)

    schedule_key = _first_given(job, engine.lr_schedule)
    if common.put_choice(job, "optimizer.lr_schedule", schedule_key, "lr_schedule") == "cosine" or not job.known(
        schedule_key
    ):
        _put_floor(job, engine, f"{section}.lr")


def _first_given(job: Lowering, keys: list[str]) -> str:
    """A deprecated alias wins over the key that replaced it."""
    return next((key for key in keys if job.get(key) is not None), keys[-1])


def _put_warmup(job: Lowering, steps_key: str | None, ratio_key: str, fewest: int) -> None:
    """With fewer steps than `fewest`, the ratio applies."""
    if steps_key and job.get(steps_key) is not None and (steps := job.whole(steps_key)) >= fewest:
        job.put("optimizer.warmup_iterations", steps, steps_key)
        if job.known(steps_key):
            return
    elif steps_key:
        job.put("optimizer.warmup_iterations", None, steps_key, kind="conformant", why="it defers to the warm-up ratio")
    job.copy(ratio_key, "optimizer.warmup_ratio")


def _put_floor(job: Lowering, engine: Engine, lr_key: str) -> None:
    if engine.min_lr_ratio and job.get(engine.min_lr_ratio) is not None:
        job.copy(engine.min_lr_ratio, "optimizer.min_lr_ratio")
    elif engine.min_lr and job.get(engine.min_lr) is not None:
        floor, lr = job.number(engine.min_lr), job.number(lr_key)
        keys = [engine.min_lr] if job.known(lr_key) or not floor else [engine.min_lr, lr_key]
        ratio = float(f"{floor / lr:.12g}") if lr else 0.0
        job.put("optimizer.min_lr_ratio", ratio, *keys, kind="conformant", why="the same floor, as a share of `lr`")


def put_lora(job: Lowering, engine: Engine) -> None:
    if not (keys := engine.lora):
        return
    if (rank := 0 if job.get(keys.rank) is None else job.whole(keys.rank)) <= 0:
        job.put("model.lora", None, keys.rank, kind="conformant", why="every weight is trained")
        if keys.adapter and job.get(keys.adapter):
            job.note(keys.adapter, Verdict("ignored-upstream", f"verl loads no adapter while `{keys.rank}` is 0"))
        return
    job.put("model.lora.rank", rank, keys.rank)
    job.copy(keys.alpha, "model.lora.alpha")
    job.copy(keys.targets, "model.lora.target_modules")
    if engine.layers and job.known(keys.targets):
        _rename_layers(job, keys.targets, engine.layers)
    if keys.exclude:
        job.copy(keys.exclude, "model.lora.exclude_modules")
    if keys.adapter and job.get(keys.adapter):
        paths.put_folder(job, "model.lora.adapter", keys.adapter)


def _rename_layers(job: Lowering, key: str, layers: dict[str, list[str]]) -> None:
    names = job.get(key)
    if not isinstance(names, list) or not all(str(name) in layers for name in names):
        reason = f"verlc knows the Hugging Face modules only for {', '.join(layers)}"
        job.note(key, Verdict("unsupported", reason, feature="other kinds of adapter"))
        return
    why = "Megatron fuses layers and gives them one adapter; the runtime gives each Hugging Face module its own"
    modules = [module for name in names for module in layers[name]]
    job.put("model.lora.target_modules", modules, key, kind="approximate", why=why)
