"""The part of verl's dialect that differs by training engine: the optimiser and LoRA."""

from __future__ import annotations

from typing import NamedTuple

from verlc.recipe.model import Optimizer
from verlc.upstream.lower import common, paths
from verlc.upstream.lower.overlay import Engine, LoraKeys, Overlay
from verlc.upstream.lower.state import Lowering, Verdict

ACTOR = "actor_rollout_ref.actor"


class Learner(NamedTuple):
    """The actor or the critic, by its sections in a recipe."""

    optimizer: str
    lora: str

    def key(self, overlay: Overlay, actors: str) -> str:
        return overlay.critic_twin(actors) if self is CRITIC else actors

    def engine(self, overlay: Overlay, engine: Engine) -> Engine:
        """The engine's table, with this learner's keys."""

        def own(value: object) -> object:
            if isinstance(value, LoraKeys):
                return value.model_copy(update={name: own(key) for name, key in value})
            if isinstance(value, list):
                return list(map(own, value))
            return self.key(overlay, value) if isinstance(value, str) else value

        return engine.model_copy(update={name: own(value) for name, value in engine})


POLICY, CRITIC = Learner("optimizer", "model.lora"), Learner("critic.optimizer", "critic.lora")


def put_optimizer(job: Lowering, engine: Engine, learner: Learner = POLICY) -> None:
    section, target = learner.key(job.overlay, f"{ACTOR}.optim.")[:-1], learner.optimizer
    legacy = job.overlay.legacy_engines.get(job.engine or "") if job.has_legacy_workers else None
    engine = learner.engine(job.overlay, engine.model_copy(update={"clip": legacy.clip}) if legacy else engine)
    for name in ("lr", "weight_decay"):
        job.copy(f"{section}.{name}", f"{target}.{name}")
    if engine.betas:
        job.copy(engine.betas, f"{target}.betas")
    else:
        keys = [key if key and job.get(key) is not None else None for key in (engine.beta1, engine.beta2)]
        betas = [job.number(key) if key else default for key, default in zip(keys, Optimizer().betas, strict=True)]
        job.put(f"{target}.betas", betas, *filter(None, keys))
    if engine.eps and job.get(engine.eps) is not None:
        job.copy(engine.eps, f"{target}.eps")
    common.put_cap(job, f"{target}.max_grad_norm", _first_given(job, engine.clip), engine.zero_disables_clipping)
    fewest = 0 if legacy and legacy.zero_warmup_is_none else 1
    _put_warmup(job, target, engine.warmup_steps, f"{section}.lr_warmup_steps_ratio", fewest)

    schedule_key = _first_given(job, engine.lr_schedule)
    schedule = common.put_choice(job, f"{target}.lr_schedule", schedule_key, "lr_schedule")
    if schedule != "constant" or not job.known(schedule_key):
        _put_floor(job, target, engine, f"{section}.lr")
        _put_shape(job, target, engine)


def _first_given(job: Lowering, keys: list[str]) -> str:
    """A deprecated alias wins over the key that replaced it."""
    return next((key for key in keys if job.get(key) is not None), keys[-1])


def _put_warmup(job: Lowering, target: str, steps_key: str | None, ratio_key: str, fewest: int) -> None:
    """With fewer steps than `fewest`, the ratio applies."""
    if steps_key and job.get(steps_key) is not None and (steps := job.whole(steps_key)) >= fewest:
        job.put(f"{target}.warmup_iterations", steps, steps_key)
        if job.known(steps_key):
            return
    elif steps_key:
        job.put(f"{target}.warmup_iterations", None, steps_key, kind="conformant", why="it defers to the warm-up ratio")
    job.copy(ratio_key, f"{target}.warmup_ratio")


def _put_floor(job: Lowering, target: str, engine: Engine, lr_key: str) -> None:
    if engine.min_lr_ratio and job.get(engine.min_lr_ratio) is not None:
        job.copy(engine.min_lr_ratio, f"{target}.min_lr_ratio")
    elif engine.min_lr and job.get(engine.min_lr) is not None:
        floor, lr = job.number(engine.min_lr), job.number(lr_key)
        keys = [engine.min_lr] if job.known(lr_key) or not floor else [engine.min_lr, lr_key]
        ratio = float(f"{floor / lr:.12g}") if lr else 0.0
        job.put(f"{target}.min_lr_ratio", ratio, *keys, kind="conformant", why="the same floor, as a share of `lr`")


def _put_shape(job: Lowering, target: str, engine: Engine) -> None:
    if engine.cycles and job.get(engine.cycles) is not None:
        job.copy(engine.cycles, f"{target}.cosine_cycles")
    if engine.zero_indexed and not job.lacks(engine.zero_indexed):
        first = 0 if job.flag(engine.zero_indexed) else 1
        job.put(f"{target}.first_step", first, engine.zero_indexed, kind="conformant", why=f"steps count from {first}")


def put_lora(job: Lowering, engine: Engine, learner: Learner = POLICY) -> None:
    if not (keys := learner.engine(job.overlay, engine).lora):
        return
    target = learner.lora
    if (rank := 0 if job.get(keys.rank) is None else job.whole(keys.rank)) <= 0:
        job.put(target, None, keys.rank, kind="conformant", why="every weight is trained")
        if keys.adapter and job.get(keys.adapter):
            job.note(keys.adapter, Verdict("ignored-upstream", f"verl loads no adapter while `{keys.rank}` is 0"))
        return
    job.put(f"{target}.rank", rank, keys.rank)
    job.copy(keys.alpha, f"{target}.alpha")
    job.copy(keys.targets, f"{target}.target_modules")
    if engine.layers and job.known(keys.targets):
        _rename_layers(job, f"{target}.target_modules", keys.targets, engine.layers)
    if keys.exclude:
        job.copy(keys.exclude, f"{target}.exclude_modules")
    if keys.adapter and job.get(keys.adapter):
        paths.put_folder(job, f"{target}.adapter", keys.adapter)


def _rename_layers(job: Lowering, target: str, key: str, layers: dict[str, list[str]]) -> None:
    names = job.get(key)
    if not isinstance(names, list) or not all(str(name) in layers for name in names):
        reason = f"verlc knows the Hugging Face modules only for {', '.join(layers)}"
        job.note(key, Verdict("unsupported", reason, feature="other kinds of adapter"))
        return
    why = "Megatron fuses layers and gives them one adapter; the runtime gives each Hugging Face module its own"
    modules = [module for name in names for module in layers[name]]
    job.put(target, modules, key, kind="approximate", why=why)
