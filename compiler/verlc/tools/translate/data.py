"""The data of a translated job: its own files if the target can read them, and otherwise a step that converts them."""

from __future__ import annotations

import os

from verlc.assets.data.splits import as_validation
from verlc.assets.data.text_rows import DELIMITED_SUFFIXES
from verlc.recipe.local import DATA_SUFFIXES, is_hub_data
from verlc.tools.diff.stand_ins import HERE, digest
from verlc.tools.translate.state import Raising

DATA_STEP = "convert_data.sh"
_SETS = {"data.train": ("train", "data.train_files"), "validation.data": ("validation", "data.val_files")}
_COLUMNS = {"data.prompt_key": "--prompt-key", "data.answer_key": "--answer-key", "data.image_key": "--image-key"}
_BAKED = {
    "data.prompt_template": "--template",
    "data.image_dir": "--image-dir",
    "data.min_pixels": "--min-pixels",
    "data.max_pixels": "--max-pixels",
}
_USUAL_COLUMNS = {"--prompt-key": "prompt", "--answer-key": "answer", "--image-key": "images"}


def packs_rows(job: Raising) -> bool:
    """EasyR1 hands a reward only the answer column, so that column takes all that a verl reward is given."""
    return job.profile.system == "easyr1" and job.get("reward.signature") == "verl" and _reads_whole_rows(job)


def _reads_whole_rows(job: Raising) -> bool:
    return bool(job.known("data.layout") in ("verl", "columns") or job.get("reward.function") == "by-data-source")


def put_verl_data(job: Raising) -> None:
    """verl reads a list of files of chat messages, and has no key for a template or an image's size."""
    is_readable = job.known("data.layout") == "verl" and not any(map(job.uses, [*_BAKED, "data.answer_key"]))
    if is_readable and not any(_needs_finding(entry) for entries in _sets(job).values() for entry in entries):
        for source, entries in _sets(job).items():
            job.set(_SETS[source][1], entries[0] if len(entries) == 1 else entries, source)
    else:
        _convert(job, "verl", [*_COLUMNS, *_BAKED])
    _validate_on_something(job)


def put_easyr1_data(job: Raising) -> None:
    """EasyR1 reads one file, folder or hub id, without a hub's `:CONFIG`."""
    is_readable = job.known("data.layout") == "easyr1" and job.uses("data.answer_key") and not packs_rows(job)
    sets = _sets(job)
    if is_readable and all(len(each) == 1 and not (is_hub_data(each[0]) and ":" in each[0]) for each in sets.values()):
        for source, entries in sets.items():
            job.set(_SETS[source][1], entries[0], source)
        job.copy("data.image_dir", "data.image_dir")
    else:
        _convert(job, "easyr1", [*_COLUMNS, "data.image_dir"])
        if job.get("data.layout") != "easyr1":
            job.notes.append("EasyR1's prompt is one user turn, so the data step stops at a row with other messages")
    job.copy("data.prompt_template", "data.format_prompt")
    _validate_on_something(job)


def _sets(job: Raising) -> dict[str, list[str]]:
    given = {source: job.get(source) for source in _SETS if job.uses(source)}
    sets = {source: entries if isinstance(entries, list) else [entries] for source, entries in given.items()}
    return {source: as_validation(each) if source == "validation.data" else each for source, each in sets.items()}


def _needs_finding(entry: str) -> bool:
    if entry.lower().endswith(DELIMITED_SUFFIXES):
        return True
    return not entry.lower().endswith(DATA_SUFFIXES) and (is_hub_data(entry) or os.path.isdir(entry.partition("@")[0]))


def _convert(job: Raising, layout: str, carried: list[str]) -> None:
    options = ["--from", job.get("data.layout"), "--to", layout, *(["--pack"] if packs_rows(job) else [])]
    if job.get("data.layout") != "verl" and not job.uses("data.answer_key"):
        options.append("--no-answers")
    if ":" in str(job.get("reward.function")):
        options.append("--keep-numbers")
    for source in filter(job.uses, carried):
        option = (_COLUMNS | _BAKED)[source]
        if job.get(source) != _USUAL_COLUMNS.get(option):
            options.append(f"{option}={job.get(source)}")
    for source, entries in _sets(job).items():
        name, key = _SETS[source]
        words = [*options, "--", *entries]
        # The step skips a file that exists, so other settings must give another name.
        file = f"data/{name}-{digest(repr(words))[:8]}.parquet"
        job.conversions[file] = words
        job.set(key, f"{HERE}/{file}", source)
    job.stand_in(DATA_STEP, *_sets(job), "data.layout", *carried)


def _validate_on_something(job: Raising) -> None:
    """Both systems load validation data, even if they never use it."""
    job.values.setdefault("data.val_files", job.values["data.train_files"])
