"""What surrounds training in both systems: validation, loggers and checkpoints."""

from __future__ import annotations

from typing import get_args

from verlc.recipe.model import Logging
from verlc.recipe.problems import is_open
from verlc.upstream.lower import common
from verlc.upstream.lower.state import Lowering, Verdict

LOGGERS: tuple[str, ...] = get_args(get_args(Logging.model_fields["to"].annotation)[0])


def put_validation_times(job: Lowering, every_key: str, samples_key: str) -> None:
    common.put_positive(job, "validation.every", every_key)
    job.copy("trainer.val_before_train", "validation.before_training")
    if job.flag("trainer.val_before_train"):
        job.copy("trainer.val_only", "validation.only")
    else:
        job.note("trainer.val_only", Verdict("ignored-upstream", "it acts only with `trainer.val_before_train`"))
    job.copy(samples_key, "validation.logged_samples")


def put_checkpoints(job: Lowering, keep_key: str) -> None:
    common.put_positive(job, "checkpoints.every", "trainer.save_freq")
    common.put_positive(job, "checkpoints.keep", keep_key)


def put_logging(job: Lowering) -> None:
    common.put_label(job, "logging.project", "trainer.project_name")
    given = job.get(key := "trainer.logger")
    if is_open(given):
        job.note(
            key, Verdict("informational", f"{job.why_open(given)}, so the recipe logs to the console", "logging.to")
        )
        return
    written = given if isinstance(given, list) else [] if given is None else [given]
    names = list(dict.fromkeys(job.overlay.choices["logger"].get(str(name), str(name)) for name in written))
    kept = [name for name in names if name in LOGGERS]
    if lacking := [name for name in names if name not in LOGGERS]:
        job.put("logging.to", kept, key, kind="approximate", why=f"the runtime cannot log to {', '.join(lacking)}")
    else:
        job.put("logging.to", kept, key)
