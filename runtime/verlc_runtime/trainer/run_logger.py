"""Where a run stands, and everything that it writes down or tells."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from verlc.recipe.model import Recipe
from verlc_runtime.failures import explained
from verlc_runtime.interrupts import uninterrupted
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.loggers import Loggers
from verlc_runtime.trainer.progress import Progress
from verlc_runtime.runs.checkpoints import STATE, Checkpoint, drop_old_checkpoints, step_name, writing_checkpoint
from verlc_runtime.runs.clock import SaveClock
from verlc_runtime.runs.records import FINAL, MetricsRecord, Position, ValidationRecord
from verlc_runtime.runs.store import RunStore, finite
from verlc_runtime.runs.summary import summarise_iteration
from verlc_runtime.trainer.batch import Batch
from verlc_runtime.trainer.collecting import Collector, Completions
from verlc_runtime.trainer.tracker import Meter
from verlc_runtime.trainer.recording import batch_metrics, batch_records

# Of the mean gap in log-probability between the engine and the learner. Rounding alone stays well below these.
GAP_ALARMS = {"float32": 0.01, "bfloat16": 0.1}


@dataclass
class Journal:
    recipe: Recipe
    store: RunStore
    learner: Learner
    collector: Collector
    preprocessor: Any
    """The tokenizer or processor, which is saved with the weights."""
    loggers: Loggers
    progress: Progress

    def __post_init__(self) -> None:
        penalty = self.recipe.kl.in_reward
        self.position = Position(kl_coef=penalty.coef if penalty else 0.0, logs=self.store.marks())
        """It moves only between iterations."""
        self._is_whole = True
        self._saved = 0
        self._clock = SaveClock(self.recipe.checkpoints.minutes)
        self._ahead: Future[Completions] | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        with explained(f"cannot load {checkpoint.folder}", "resume from another checkpoint"):
            self.learner.load_state(checkpoint.folder / STATE)
        self.position, self._saved = checkpoint.position, checkpoint.position.iteration
        if self.position.sampled_ahead:
            self._ahead = self.collector.ahead = Future()
            self._ahead.set_result(TypeAdapter(Completions).validate_python(self.position.sampled_ahead))

    @contextmanager
    def moving_to(self, position: Position) -> Iterator[None]:
        """If the block fails, the weights may be past the old position, and nothing more can be saved."""
        self._is_whole = False
        yield
        self.position = position.model_copy(update={"logs": self.store.marks()})
        self._is_whole, self._ahead = True, self.collector.ahead

    def record_batch(self, batch: Batch) -> None:
        self.store.append(batch_records(batch, self.recipe.logging.token_records))

    def record_update(
        self, role: str, applied: bool, at: Position, groups: Sequence[int], metrics: Mapping[str, float]
    ) -> None:
        where = {"iteration": at.iteration, "groups": list(groups), "policy_version": at.policy_version}
        self.store.event(f"{role}_update" if applied else f"{role}_update_skipped", **where, **finite(metrics))
        for warning in self.learner.warnings():
            self.progress.warn(warning)
        if not applied:
            self.progress.warn(
                f"skipped an update of the {role} in iteration {at.iteration}: its gradient is not finite"
            )

    def record_metrics(self, batch: Batch, meter: Meter) -> None:
        metrics = {"training/global_step": batch.iteration, **meter.metrics, **batch_metrics(batch)}
        metrics |= {"timing_s/step": meter.seconds, "perf/throughput": metrics["perf/total_num_tokens"] / meter.seconds}
        record = MetricsRecord(iteration=batch.iteration, metrics=finite(metrics))
        self.store.append([record])
        self.loggers.log(record.iteration, record.metrics)
        self.progress.advance(summarise_iteration(record))
        self._check_engine(batch.iteration, metrics.get("rollout_corr/logprob_gap", 0.0))

    def _check_engine(self, iteration: int, gap: float) -> None:
        sampling = self.recipe.sampling
        differs_by_design = sampling.overlap or sampling.top_k or sampling.top_p < 1
        if gap > GAP_ALARMS[self.recipe.placement.precision] / min(1, sampling.temperature) and not differs_by_design:
            self.store.event("engine_mismatch", iteration=iteration, gap=gap)
            self.progress.warn(
                f"in iteration {iteration} the engine's log-probabilities are {gap:.2g} from the learner's: "
                "it may be sampling from stale weights"
            )

    def record_validation(self, record: ValidationRecord) -> None:
        self.store.append([record])
        self.loggers.log(record.iteration, record.metrics, record.samples)
        core = {name: value for name, value in record.metrics.items() if name.startswith("val-core/")}
        figures = "  ".join(f"{name.removeprefix('val-core/')} {value or 0:.4g}" for name, value in core.items())
        self.progress.note(f"validation after iteration {record.iteration}  {figures}")

    def save_if_due(self) -> None:
        if self._clock.is_due() or self._is_asked_for():
            self.save_if_whole()

    def _is_asked_for(self) -> bool:
        every = self.recipe.checkpoints.every
        return bool(every and self.position.iteration % every == 0)

    def save_if_whole(self) -> None:
        if self._is_whole and self.position.iteration > self._saved:
            self._clock.save_begins()
            self._save(step_name(self.position))
            drop_old_checkpoints(self.store.folder, self.recipe.checkpoints.keep)
            self._clock.save_ends()

    def save_final(self) -> None:
        if self.position.iteration:
            self._save(FINAL)
            # It does not count towards `keep`, but it does replace temporary ones.
            drop_old_checkpoints(self.store.folder, None)

    def _save(self, name: str) -> None:
        self.progress.activity("saving a checkpoint")
        with uninterrupted():
            ahead = self._ahead and [list(map(asdict, group)) for group in self._ahead.result()]
            temporary = name != FINAL and not self._is_asked_for()
            position = self.position.model_copy(update={"sampled_ahead": ahead, "temporary": temporary})
            self.store.sync()
            with writing_checkpoint(self.store.folder, name, position) as folder:
                self.learner.save_state(folder / STATE)
                if name == FINAL:
                    self.learner.save_weights(folder)
                    self.preprocessor.save_pretrained(folder)
            self._saved = position.iteration
            self.store.event("checkpoint_saved", checkpoint=name, iteration=position.iteration)
