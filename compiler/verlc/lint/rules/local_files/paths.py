"""Are a job's paths spelt as the release needs them, and do their files exist?"""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from verlc.assets.quoting import quoted
from verlc.assets.search import MODEL_CONFIG
from verlc.core.diagnostics import Fix, Rule
from verlc.core.suggest import closest
from verlc.core.unknown import is_unknown
from verlc.lint.errors import UNSET_INPUT
from verlc.lint.expression import is_blank
from verlc.lint.file_facts import RewardCall
from verlc.lint.rules.local_files.local_job import LocalJob

TRAILING_SLASH = Rule(
    "trailing-slash",
    "error",
    """A path ends in `/`, which verl refuses.

    verl passes the paths of models and datasets through a function that asserts that they do not end in `/`
    (`verl/utils/fs.py`). Tab completion adds one to a folder, and the job fails only after Ray has started.""",
)
DATASET_FORMAT = Rule(
    "dataset-format",
    "error",
    """The release cannot load a dataset in this form.

    verl loads only Parquet up to 0.6.1. Release 0.7.0 adds files named `.json`, and 0.7.1 `.jsonl`; none reads CSV
    or a folder (`verl/utils/dataset/rl_dataset.py`).

    In EasyR1, `@NAME` chooses a split. A single file has only `train`, even when it serves for validation
    (`verl/utils/dataset.py`).""",
)
MISSING_PATH = Rule(
    "missing-path",
    "warning",
    """A dataset, model or tool file is absent from a folder that holds others like it.

    The file is not in its folder, although that folder is here and holds others like it. This is most
    often a typo in the name.

    Paths whose folder is absent are taken to belong to the cluster. Nothing is reported if the script may create or
    fetch the file first.""",
)

TRAIN, VALIDATION = DATA = ("data.train_files", "data.val_files")
_TEXT_FORMATS = (".json", ".jsonl", ".csv", ".tsv", ".txt")


class DataFile(NamedTuple):
    key: str
    name: str
    """As written, without `@SPLIT`."""
    split: str
    path: Path | None


class RewardKeys(NamedTuple):
    path: str
    name: str
    kwargs: str


def check(job: LocalJob) -> None:
    facts = job.overlay["paths"]
    required = facts.get("required", {})
    # A few overrides that name no input at all are not meant as a whole job.
    if job.config.is_stock and any(map(job.written_at, required)):
        for key, example in required.items():
            job.run(_check_set, key, example)
    for key in facts.get("no_trailing_slash", ()):
        job.run(_check_slash, key)
    for key in DATA:
        job.run(_check_data, key)
    job.run(_check_model_is_there)
    for key in filter(job.config.get, facts.get("optional", ())):
        job.run(_check_optional, key)


def _check_set(job: LocalJob, key: str, example: str) -> None:
    if is_blank(job.value(key, "absent")):
        message = f"`{key}` is not set, so the job fails once Ray has started"
        job.report(UNSET_INPUT, message, [key], f"set it, as in `{key}={example}`")


def _check_slash(job: LocalJob, key: str) -> None:
    value = job.written(key)
    for path in value if isinstance(value, list) else [value]:
        if not (isinstance(path, str) and path.endswith("/")) or (key in DATA and not has_stock_loader(job)):
            continue
        source = job.source_of(key)
        is_plain = path is value and re.fullmatch(r"[\w./-]*\w/+", path) and not is_unknown(path)
        fix = Fix("set", source, path.rstrip("/"), safe=True) if is_plain else None
        message = f"`{source}` has a path that ends in `/`, which verl refuses when it comes to load it"
        job.report(TRAILING_SLASH, message, [key], "remove the last `/`", fix=fix)


def _check_data(job: LocalJob, key: str) -> None:
    if not has_stock_loader(job):
        return
    for file in data_files(job, key):
        if complaint := format_fault(job, file):
            job.report(DATASET_FORMAT, f"`{key}` {complaint[0]}", [key], complaint[1])
            return
        if file.path is None:
            _check_absent(job, key, file.name)


def format_fault(job: LocalJob, file: DataFile) -> tuple[str, str] | None:
    """Why the release cannot load a file by this name, and the remedy."""
    suffixes = job.overlay["data"].get("suffixes")
    suffix = posixpath.splitext(file.name)[1]
    if suffixes and suffix in _TEXT_FORMATS and suffix not in suffixes:
        complaint = f"names a `{suffix}` file, but {job.config.profile.id} loads only {quoted(*suffixes)}"
        renaming = suffix == ".jsonl" and ".json" in suffixes
        return complaint, "rename it to `.json`; its lines can stay as they are" if renaming else "save it as Parquet"
    if not file.path or file.name.endswith("/"):
        return None
    if suffixes and os.path.isdir(file.path) and suffix not in suffixes:
        return f"names the folder {quoted(file.name)}, where verl takes files", "list the files in it"
    if not re.match(r"(train|all)\b", file.split) and os.path.isfile(file.path):
        complaint = f"asks for the split {quoted(file.split)} of a single file, whose only split is `train`"
        return complaint, f"remove {quoted('@' + file.split)}"
    return None


def _check_model_is_there(job: LocalJob) -> None:
    key = job.key("model.path")
    path = job.value(key)
    # Anything else may be a name on the hub.
    if isinstance(path, str) and path.startswith(("/", ".")) and not job.files.find(path):
        _check_absent(job, key, path)


def _check_optional(job: LocalJob, key: str) -> None:
    if isinstance(path := job.value(key), str) and not job.files.find(path):
        _check_absent(job, key, path)


def _check_absent(job: LocalJob, key: str, path: str) -> None:
    """Data and weights are often left off a laptop, so a path counts as missing only beside others of its kind."""
    folder = existing_folder(job, path)
    if not folder or re.search(r"[*?\[]", path) or not job.written_at(key):
        return
    wanted = Path(path)
    names = sorted(entry.name for entry in folder.iterdir())
    # Names that differ in their digits are other sizes, steps or shards.
    peers = [name for name in names if re.findall(r"\d+", name) == re.findall(r"\d+", wanted.name)]
    alike = [name for name in peers if key in DATA and wanted.suffix and name.endswith(wanted.suffix)]
    if key == job.key("model.path"):
        peers = [name for name in peers if (folder / name / MODEL_CONFIG).exists()]
    elif not wanted.suffix:
        return
    meant = closest(wanted.name, (name for name in peers if Path(name).stem[:2] == wanted.stem[:2]))
    if (meant or alike) and not script_may_create(job, path):
        remedy = f"did you mean {quoted(meant)}?" if meant else f"its folder has {quoted(*alike)}"
        job.report(MISSING_PATH, f"`{key}` names {quoted(path)}, which does not exist", [key], remedy)


def existing_folder(job: LocalJob, path: str) -> Path | None:
    """The folder that would hold a path. The root folder does not count, since every machine has one."""
    folders = (place.parent for place in job.files.candidates(path))
    return next((folder for folder in folders if folder != folder.parent and os.path.isdir(folder)), None)


def script_may_create(job: LocalJob, path: str) -> bool:
    """Whether the script writes this file or fetches things before it launches."""
    name = re.escape(posixpath.basename(path.rstrip("/")))
    fetching = r"\b(cp|mv|ln|tee|tar|unzip|wget|curl|rsync|scp|download|clone|hdfs|gsutil|aws)\s"
    making = rf">\s*\S*{name}|\bpython\S*\s+\S+\.py\b|{fetching}(?!.*\.(log|txt|out)\b)"
    position = job.config.launch.position
    before = job.script.lines[: position.line - 1] if position else []
    return any(re.search(making, line.partition("#")[0][:500]) for line in before)


def has_stock_loader(job: LocalJob) -> bool:
    config = job.config
    is_upstreams = config.is_stock or (not config.profile.base and job.holds("stock_loader"))
    return is_upstreams and not any(map(job.value, job.overlay["data"].get("replaced_by", ())))


def data_files(job: LocalJob, key: str) -> list[DataFile]:
    value = job.written(key)
    files = []
    for text in value if isinstance(value, list) else [value]:
        if isinstance(text, str):
            name, _, split = text.partition("@") if job.overlay["data"].get("splits") else (text, "", "")
            files.append(DataFile(key, name, split or "train", None if is_unknown(text) else job.files.find(name)))
    return files


def validates(job: LocalJob) -> bool:
    return bool(job.value("trainer.val_before_train", True) or job.number("trainer.test_freq"))


def batch_key(job: LocalJob) -> str:
    """The key for the number of rows that the loader draws at a time."""
    drawn = job.key("filter.prompts_per_draw")
    return drawn if job.number(drawn) else job.key("schedule.prompts_per_iteration")


def names_a_reward_function(job: LocalJob) -> bool:
    """Even under a key that the release ignores, which another rule reports."""
    is_named = any("reward_function" in setting.key and setting.value for setting in job.config.settings)
    return is_named or bool(job.value(reward_keys(job).path))


def reward_keys(job: LocalJob) -> RewardKeys:
    """If the trainer copies an old section over the new one, the old one wins once anything in it is set."""
    facts = job.overlay["reward"]
    *old, new = job.old_and_new(facts["section"])
    used = (name for name in old if isinstance(section := job.config.get(name), Mapping) and any(section.values()))
    chosen = next(used, new)
    return RewardKeys(*(f"{chosen}.{name}" for name in facts["keys"]))


def reward_call(job: LocalJob) -> RewardCall | None:
    """How the reward function is called. None if a reward manager that is not upstream's calls it."""
    if not (facts := job.overlay.get("scoring")):
        return "one position"
    if any(job.value(key) not in (None, "register") for key in job.old_and_new(*facts.get("manager_sources", ()))):
        return None
    names = map(job.value, job.old_and_new(facts["manager_key"]))
    return facts["managers"].get(str(next(filter(None, names), "naive")))
