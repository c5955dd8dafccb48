"""Does a local dataset have the columns, the layout and the rows that the job needs?"""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from verlc.assets.data.columns import ANSWER_COLUMNS, PROMPT_COLUMNS
from verlc.assets.data.preview import DataPreview, preview_of
from verlc.assets.quoting import quoted
from verlc.assets.reading import DamagedFileError, read_head
from verlc.core.diagnostics import Fix, Rule
from verlc.core.suggest import closest
from verlc.lint.errors import UndecidableError
from verlc.lint.file_facts import ScoringFacts
from verlc.lint.rules.local_files import contents, paths
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.paths import TRAIN, VALIDATION, DataFile

DATASET_FILE = Rule(
    "dataset-file",
    "error",
    """A dataset file is empty or damaged.

    A local dataset has no rows, is not valid JSON, or is not a whole Parquet file, as an interrupted copy leaves it.
    The trainer finds this when it builds its data loaders (verl's `verl/utils/dataset/rl_dataset.py`, EasyR1's
    `verl/trainer/data_loader.py`).""",
)
DATASET_COLUMN = Rule(
    "dataset-column",
    "error",
    """A dataset lacks a column that the job reads.

    EasyR1 reads the columns that `data.prompt_key` and `data.answer_key` name (`verl/utils/dataset.py`). verl reads
    `data.prompt_key`, and to score a sample also `data_source` and `reward_model`, even with a reward function of
    your own (`verl/experimental/reward_loop/reward_manager/naive.py`). It misses the last two only after the first
    rollout.""",
)
DATASET_LAYOUT = Rule(
    "dataset-layout",
    "error",
    """A column of a dataset has another shape than the trainer expects.

    verl wants each prompt as a list of chat messages, and `reward_model` as a map with a `ground_truth`
    (`verl/utils/dataset/rl_dataset.py` and the reward managers). EasyR1 wants the prompt as plain text
    (`verl/utils/dataset.py`).

    A prompt of the wrong shape is a warning: some chat templates raise on it, and others render an empty or garbled
    prompt.""",
)
DATASET_SIZE = Rule(
    "dataset-size",
    "error",
    """The training set has fewer rows than one batch.

    Both trainers drop the last, incomplete batch of an epoch, so a training set smaller than one batch gives no step
    at all (verl's `verl/trainer/ppo/ray_trainer.py`, EasyR1's `verl/trainer/data_loader.py`).
    `data.train_max_samples` counts. Filtering long prompts can only lower the number further.""",
)
STEPS_BEYOND_EPOCHS = Rule(
    "steps-beyond-epochs",
    "warning",
    """The epochs end before the last training step.

    `trainer.total_training_steps` can shorten a run of verl but not lengthen it: the loop also ends after
    `trainer.total_epochs` (`verl/trainer/ppo/ray_trainer.py`). The learning-rate schedule is then left unfinished,
    and the checkpoint and validation of the last step never happen.""",
)
NO_SCORER = Rule(
    "no-scorer",
    "error",
    """No reward function is set, and a data source has no built-in scorer.

    Without a reward function, verl chooses a scorer by each row's `data_source`, and raises for a name that is not
    in its table (`verl/utils/reward_score/__init__.py`). That happens when the first samples are scored, after every
    model has loaded.

    Names that you have added to that file in your own checkout count.""",
)

_USUAL_NAMES = {"data.prompt_key": PROMPT_COLUMNS, "data.answer_key": ANSWER_COLUMNS}


def check(job: LocalJob) -> None:
    """A fault of the training set is most likely the validation set's too, so each check stops at its first."""
    if not paths.has_stock_loader(job):
        return
    previews: dict[DataFile, DataPreview] = {}
    known = len(job.diagnostics)
    for key in paths.DATA:
        for file in paths.data_files(job, key):
            if file.path and not paths.format_fault(job, file) and file.path not in (seen.path for seen in previews):
                job.run(_read, file, file.path, previews)
    filled = {file: preview for file, preview in previews.items() if preview.rows != 0}
    for part in (_check_prompts, _check_reward_columns if "scoring" in job.overlay else _check_answers):
        job.run(part, filled)
    job.run(_check_size)
    # A file that lacks a column, or has it in another shape, has nothing more to say.
    if len(job.diagnostics) == known:
        job.run(contents.check, filled)


def _read(job: LocalJob, file: DataFile, path: Path, previews: dict[DataFile, DataPreview]) -> None:
    try:
        previews[file] = preview_of(path)
        complaint = "has no rows" if previews[file].rows == 0 else None
    except DamagedFileError as error:
        previews[file], complaint = DataPreview({}, 0, {}), str(error)
    if complaint and not paths.script_may_create(job, file.name):
        message = f"{quoted(file.name)} in `{file.key}` {complaint}"
        job.report(DATASET_FILE, message, [file.key], "write or copy the file again")


def _has_column(job: LocalJob, file: DataFile, preview: DataPreview, key: str) -> bool:
    column = job.value(key)
    if not isinstance(column, str):
        raise UndecidableError
    if column in preview.example:
        return True
    usual = (name for name in _USUAL_NAMES[key] if name in preview.example)
    meant = closest(column, preview.example) or next(usual, None)
    remedy = f"did you mean {quoted(f'{key}={meant}')}?" if meant else f"set `{key}` to one of them"
    fix = Fix("set", key, meant) if meant and meant.isidentifier() else None
    message = f"`{key}` is {quoted(column)}, but the columns of {quoted(file.name)} are {quoted(*preview.example)}"
    job.report(DATASET_COLUMN, message, [key, file.key], remedy, fix=fix)
    return False


def _check_prompts(job: LocalJob, previews: Mapping[DataFile, DataPreview]) -> None:
    key, wants_messages = "data.prompt_key", job.overlay["data"]["prompt"] == "messages"
    for file, preview in previews.items():
        if not _has_column(job, file, preview, key):
            return
        prompt = preview.example[job.value(key)]
        if wants_messages and isinstance(prompt, str):
            found, remedy = "plain text", 'write each prompt as `[{"role": "user", "content": ...}]`'
        elif wants_messages and isinstance(prompt, list) and not all(map(_is_message, prompt)):
            found, remedy = "lists of something else", "give each message a `role` and a `content`"
        elif not wants_messages and isinstance(prompt, list):
            found, remedy = "lists", "keep only the user's text in it"
        else:
            continue
        wanted = "chat messages" if wants_messages else "plain text"
        message = f"the column {quoted(job.value(key))} of {quoted(file.name)} should hold {wanted}, but has {found}"
        # Some chat templates raise on this, and others render it as an empty or garbled prompt.
        job.report(DATASET_LAYOUT, message, [file.key, key], remedy, severity="warning")
        return


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and "role" in item and "content" in item


def _check_answers(job: LocalJob, previews: Mapping[DataFile, DataPreview]) -> None:
    for file, preview in previews.items():
        if not _has_column(job, file, preview, "data.answer_key"):
            return


def _check_reward_columns(job: LocalJob, previews: Mapping[DataFile, DataPreview]) -> None:
    facts = job.overlay["scoring"]
    if paths.reward_call(job) is None or any(map(job.value, facts["replaced_by"])):
        return
    validates = paths.validates(job)
    source_key = facts.get("source_key", "")
    column = job.value(source_key, "data_source")
    for file, preview in previews.items():
        # An agent loop may score its own episodes.
        if (file.key == VALIDATION and not validates) or "agent_name" in preview.example:
            continue
        if absent := [name for name in (str(column), "reward_model") if name not in preview.example]:
            message = f"{quoted(file.name)} lacks {quoted(*absent)}, which verl reads to score each sample"
            remedy = f"give each row a text in {quoted(column)} and a `reward_model` with a `ground_truth`"
            job.report(DATASET_COLUMN, message, filter(None, [file.key, source_key]), remedy)
            return
        truth = preview.example["reward_model"]
        if truth is not None and not (isinstance(truth, dict) and "ground_truth" in truth):
            message = f"the column `reward_model` of {quoted(file.name)} has no field `ground_truth`"
            job.report(DATASET_LAYOUT, message, [file.key], 'write it as `{"style": "rule", "ground_truth": ...}`')
            return
        if unscored := _without_scorer(job, facts, preview.values.get(column, set())):
            key = paths.reward_keys(job).path
            message = (
                f"{quoted(file.name)} has the data source {quoted(*unscored, limit=3)}, for which "
                f"{job.config.profile.id} has no scorer, and no reward function is set"
            )
            meant = closest(unscored[0], chain(*facts["scorers"].values()))
            remedy = f"set `{key}`" + (f", or name the source `{meant}`" if meant else "")
            job.report(NO_SCORER, message, [file.key, key], remedy)
            return


def _without_scorer(job: LocalJob, facts: ScoringFacts, sources: set[str]) -> list[str]:
    if paths.names_a_reward_function(job):
        return []
    built_in = set(chain(*facts["scorers"].values()))
    # People add their source to the table in their own checkout, which leaves its profile as it was.
    files = (Path(root, facts["scorer_source"]) for root in job.config.launch.sys_path)
    code = next((read_head(file, 1 << 20).decode(errors="replace") for file in files if file.is_file()), "")
    added = set(re.findall(r"""["']([\w./ -]+)["']""", code)) - built_in
    others = (source for source in sources - built_in if not source.startswith(tuple(facts["scorer_prefixes"])))
    return sorted(source for source in others if not any(text in source for text in added))


def training_rows(job: LocalJob) -> int:
    previews = [sound_preview(file) if file.split == "train" else None for file in paths.data_files(job, TRAIN)]
    counts = [preview.rows or 0 if preview else 0 for preview in previews]
    if not (counts and all(counts)):
        raise UndecidableError
    return min(sum(counts), job.number("data.train_max_samples") or sum(counts))


def _check_size(job: LocalJob) -> None:
    rows, key = training_rows(job), paths.batch_key(job)
    batch = job.size(key)
    if rows < batch:
        message = f"`{key}` is {batch}, but training has only {rows} row{'s' * (rows > 1)}, so not one batch is filled"
        job.report(DATASET_SIZE, message, [key, TRAIN], f"use a batch of {rows} or less, or more data")
    elif key == job.key("schedule.prompts_per_iteration") and job.overlay["data"]["epochs_end_training"]:
        _check_steps(job, rows, batch)


def sound_preview(file: DataFile) -> DataPreview | None:
    """None if the file is not here, or is damaged."""
    try:
        return preview_of(file.path) if file.path else None
    except DamagedFileError:
        return None


def _check_steps(job: LocalJob, rows: int, batch: int) -> None:
    steps_key, epochs_key = "trainer.total_training_steps", "trainer.total_epochs"
    steps, epochs, per_epoch = job.size(steps_key), job.size(epochs_key), rows // batch
    if steps > epochs * per_epoch:
        needed = -(-steps // per_epoch)
        message = (
            f"`{steps_key}` is {steps}, but training ends after `{epochs_key}` x (rows // batch) = "
            f"{epochs} x ({rows} // {batch}) = {epochs * per_epoch} steps, "
            "without the last step's checkpoint and validation"
        )
        remedy, fix = f"set `{epochs_key}={needed}`", Fix("set", epochs_key, str(needed))
        job.report(STEPS_BEYOND_EPOCHS, message, [steps_key, epochs_key], remedy, fix=fix)
