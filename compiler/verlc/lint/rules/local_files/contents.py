"""Can the trainer use what the first rows of a local dataset hold?"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from verlc.assets.data.preview import DataPreview
from verlc.assets.data.sample import Row, first_rows
from verlc.assets.quoting import quoted
from verlc.assets.reading import read_head
from verlc.core.diagnostics import Fix, Rule, Severity
from verlc.core.suggest import closest
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.paths import TRAIN, DataFile
from verlc.lint.rules.local_files.reward import REWARD_RESULT
from verlc.lint.rules.whole_job import MIXED_SCORES

OVERLONG_PROMPT = Rule(
    "overlong-prompt",
    "error",
    """A row's prompt is longer than `max_prompt_length`.

    With the filter off, verl up to 0.7.1 stops when it reaches such a row (`verl/utils/dataset/rl_dataset.py`). Later
    releases and EasyR1 cut the prompt, which is a warning. With the filter on, the rule applies if too few rows
    remain.

    Prompts are not tokenized. The count is that of words and numbers, which is the least that a tokenizer gives.""",
)
DATASET_ROW = Rule(
    "dataset-row",
    "error",
    """A row of a dataset holds something that the trainer cannot use.

    A prompt needs one `<image>` for each image, and a model that takes images (`verl/utils/dataset/rl_dataset.py`).
    In verl, `extra_info` must be a map, an `agent_name` must be registered, and a column must have one type in all
    the files of a list. Some chat templates refuse a system message.

    A `ground_truth` that is a number is a warning: the built-in scorers compare it with a text, so no answer is
    right.""",
)
SAMPLED_ROWS = Rule(
    "sampled-rows",
    "info",
    """Only the first rows of a dataset were checked.

    A large file would make `lint` slow, so it reads at most 4,096 rows or 16 MiB of a Parquet file, and 1 MiB of a
    JSON file. The rows of a Parquet file are read only if pyarrow is installed.""",
)

_LIMIT, _FILTER, _IMAGES = "data.max_prompt_length", "data.filter_overlong_prompts", "data.image_key"
# Common tokenizers start a new token at each of these. Scripts that have no spaces take a token for a few letters.
_PIECES = r"[\u3040-\u9fff]{1,4}|[^\W\d_]{1,24}|\d{1,3}"
_KINDS = {str: "text", int: "a whole number", float: "a decimal", list: "a list", dict: "a map"}


class Sample(NamedTuple):
    file: DataFile
    preview: DataPreview
    rows: tuple[Row, ...]

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == self.preview.rows

    def numbered(self) -> Iterator[tuple[str, Row]]:
        return ((f"row {number} of {quoted(self.file.name)}", row) for number, row in enumerate(self.rows, 1))


def check(job: LocalJob, previews: Mapping[DataFile, DataPreview]) -> None:
    used = {file: preview for file, preview in previews.items() if file.key == TRAIN or paths.validates(job)}
    samples = [Sample(file, preview, first_rows(file.path)) for file, preview in used.items() if file.path]
    for part in (_check_lengths, _check_images, _check_fields, _check_agents, _check_roles):
        known = len(job.diagnostics)
        for sample in samples:
            if len(job.diagnostics) == known:
                job.run(part, sample)
    for key in paths.DATA:
        for whole in (_check_remaining, _check_types, _check_scorers):
            job.run(whole, key, [sample for sample in samples if sample.file.key == key])
    if partial := next((each for each in samples if not each.is_whole and each.file.name[-4:] != ".csv"), None):
        name, count = quoted(partial.file.name), len(partial.rows)
        read = f"only the first {count} rows of {name} were" if count else f"no row of {name} was"
        job.report(SAMPLED_ROWS, f"{read} checked", [partial.file.key], None if count else "install pyarrow")


def _text(job: LocalJob, row: Row) -> str:
    prompt = row.get(str(job.value("data.prompt_key")))
    contents = [each.get("content") for each in prompt if isinstance(each, dict)] if isinstance(prompt, list) else []
    return "\n".join(text for text in (prompt, *contents) if isinstance(text, str))


def _overlong(job: LocalJob, sample: Sample) -> list[tuple[str, int]]:
    """Each such row, with the fewest tokens that its prompt can have."""
    limit = job.size(_LIMIT)
    texts = ((place, text) for place, row in sample.numbered() if len(text := _text(job, row)) > limit)
    counts = ((place, max(len(text.split()), len(re.findall(_PIECES, text)))) for place, text in texts)
    return [(place, count) for place, count in counts if count > limit]


def _check_lengths(job: LocalJob, sample: Sample) -> None:
    if job.value(_FILTER) or not (rows := _overlong(job, sample)):
        return
    facts, (place, count) = job.overlay["rows"]["overlong"], rows[0]
    if (is_refused := job.holds(facts["refused"])) or job.holds(facts.get("cut", "False")):
        outcome = "the job stops when it reaches that row" if is_refused else "part of the prompt is cut off"
        message = f"{place} has at least {count} tokens, but `{_LIMIT}` is {job.size(_LIMIT)}, so {outcome}"
        message += f"; the same goes for {len(rows) - 1} more of the {len(sample.rows)} rows read" * (len(rows) > 1)
        keys, fix = [_LIMIT, _FILTER, sample.file.key], Fix("set", _FILTER, "true")
        remedy = f"set `{_FILTER}=true`, or raise `{_LIMIT}`"
        job.report(OVERLONG_PROMPT, message, keys, remedy, fix=fix, severity=None if is_refused else "warning")


def _check_remaining(job: LocalJob, key: str, samples: list[Sample]) -> None:
    if not (samples and len(samples) == len(paths.data_files(job, key)) and job.value(_FILTER)):
        return
    dropped = sum(len(_overlong(job, sample)) for sample in samples)
    if not (dropped and all(sample.preview.rows for sample in samples)):
        return
    left = sum(sample.preview.rows or 0 for sample in samples) - dropped
    needed = job.size(paths.batch_key(job)) if key == TRAIN else 1
    if left < needed:
        message = f"`{_LIMIT}` is {job.size(_LIMIT)}, so the filter leaves at most {left} of the rows of `{key}`"
        job.report(OVERLONG_PROMPT, f"{message}, and the loader needs {needed}", [_LIMIT, key], f"raise `{_LIMIT}`")


def _check_images(job: LocalJob, sample: Sample) -> None:
    column, facts, keys = str(job.value(_IMAGES)), job.overlay["rows"], [sample.file.key, _IMAGES]
    is_strict, limit = facts.get("counts_placeholders"), job.number(facts["image_limit"])
    has_images = False
    for place, row in sample.numbered():
        images, marks = row.get(column), _text(job, row).count("<image>")
        if (
            column not in row
            and marks
            and (meant := next((name for name in row if re.search("(?i)imag|img", name)), None))
        ):
            message = f"{place} has `<image>` in its prompt but no column {quoted(column)}, so the model sees no image"
            job.report(DATASET_ROW, message, keys, f"did you mean {quoted(f'{_IMAGES}={meant}')}?", severity="warning")
        elif not images:
            continue
        elif not isinstance(images, list):
            job.report(
                DATASET_ROW, f"{place} has one value in {quoted(column)}", keys, "put each row's images in a list"
            )
        elif is_strict and (marks or _is_plain(job, row)) and marks + _template_marks(job) != len(images):
            message = f"{place} has {len(images)} in {quoted(column)}, but {marks} `<image>` in its prompt"
            job.report(DATASET_ROW, message, keys, "write one `<image>` for each image")
        elif limit and len(images) > limit and job.value(f"{job.rollout}.name") == "vllm":
            key = facts["image_limit"]
            message = f"{place} has {len(images)} images, but `{key}` lets vLLM take {limit}"
            job.report(DATASET_ROW, message, [key, sample.file.key], f"set `{key}={len(images)}` or more")
        else:
            has_images = True
            continue
        return
    if has_images and not (vision := job.fact("job.vision")).value and not job.fact("job.remote_code").value:
        message = f"{quoted(sample.file.name)} has images, but the model takes none"
        severity: Severity | None = None if is_strict else "warning"
        remedy = "use a vision-language model"
        job.report(DATASET_ROW, message, [*vision.keys, *keys], remedy, severity=severity, doubt=vision.doubt)


def _is_plain(job: LocalJob, row: Row) -> bool:
    """Whether every message is a text, and so cannot list its images in another way."""
    prompt = row.get(str(job.value("data.prompt_key")))
    messages = prompt if isinstance(prompt, list) else [{"content": prompt}]
    return all(isinstance(each, dict) and isinstance(each.get("content"), str) for each in messages)


def _template_marks(job: LocalJob) -> int:
    if not (name := job.value(job.key("data.prompt_template"))):
        return 0
    if not (path := job.files.find(name)):
        raise UndecidableError
    return read_head(path, 1 << 16).count(b"<image>")


def _scorer(job: LocalJob, source: Any) -> str | None:
    """The built-in one that the job uses for a data source."""
    facts = job.overlay["scoring"]
    if (
        paths.names_a_reward_function(job)
        or paths.reward_call(job) is None
        or any(map(job.value, facts["replaced_by"]))
    ):
        return None
    if str(source).startswith(tuple(facts["scorer_prefixes"])):
        return "math_dapo"
    return next((name for name, sources in facts["scorers"].items() if source in sources), None)


def _check_fields(job: LocalJob, sample: Sample) -> None:
    for place, row in sample.numbered() if "scoring" in job.overlay else ():
        if isinstance(row.get("extra_info"), str | list):
            message = f"{place} has {_KINDS[type(row['extra_info'])]} in `extra_info`, where verl looks up fields"
            job.report(DATASET_ROW, message, [sample.file.key], "store it as a map")
            return
        truth = reward.get("ground_truth") if isinstance(reward := row.get("reward_model"), dict) else None
        if type(truth) in (int, float) and _scorer(job, row.get("data_source")) in job.overlay["rows"]["text_scorers"]:
            message = f"{place} has a number as its `ground_truth`, which its scorer compares with a text"
            job.report(DATASET_ROW, message, [sample.file.key], "store it as a text", severity="warning")
            return


def _check_agents(job: LocalJob, sample: Sample) -> None:
    facts = job.overlay["rows"]
    names = _texts(sample, "agent_name") - set(facts.get("agents", ()))
    if names and job.holds(facts.get("stock_agents", "False")):
        meant = closest(name := min(names), facts["agents"])
        message = f"{quoted(sample.file.name)} has the `agent_name` {quoted(name)}, which nothing in the job registers"
        remedy = f"did you mean `{meant}`?" if meant else f"list it in `{job.rollout}.agent.agent_loop_config_path`"
        # A tool's module may register an agent too.
        job.report(DATASET_ROW, message, [sample.file.key], remedy, severity=None if meant else "warning")


def _check_roles(job: LocalJob, sample: Sample) -> None:
    key = str(job.value("data.prompt_key"))
    firsts = ((place, row[key][0]) for place, row in sample.numbered() if row.get(key) and isinstance(row[key], list))
    place = next((place for place, first in firsts if isinstance(first, dict) and first.get("role") == "system"), None)
    if place and (refuses := job.fact("job.template_refuses_system")).value:
        message = f"{place} starts with a system message, which the model's chat template refuses"
        job.report(DATASET_ROW, message, [sample.file.key, *refuses.keys], "put its text in the first user message")


def _texts(sample: Sample, column: str) -> set[str]:
    in_rows = (value for row in sample.rows if isinstance(value := row.get(column), str))
    return {*in_rows, *sample.preview.values.get(column, ())}


def _kinds(row: Row, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in row.items():
        if type(value) in _KINDS:
            yield f"{prefix}{name}", _KINDS[type(value)]
        if isinstance(value, dict):
            yield from _kinds(value, f"{prefix}{name}.")


def _check_types(job: LocalJob, key: str, samples: list[Sample]) -> None:
    first: dict[str, tuple[str, str]] = {}
    # A JSON column takes its type from all of its rows, so its first row may not show it.
    for sample in (each for each in samples if each.rows and each.file.name.endswith(".parquet")):
        for column, kind in _kinds(sample.rows[0]):
            earlier, file = first.setdefault(column, (kind, sample.file.name))
            if earlier != kind:
                message = f"{quoted(column)} is {earlier} in {quoted(file)} and {kind} in {quoted(sample.file.name)}"
                job.report(DATASET_ROW, f"{message}, so the files cannot be joined", [key], "give it one type")
                return


def _check_scorers(job: LocalJob, key: str, samples: list[Sample]) -> None:
    facts = job.overlay["rows"]
    sources = sorted({source for sample in samples for source in _texts(sample, "data_source")})
    if not sources or "map_scorers" not in facts:
        return
    by_shape = {scorer in facts["map_scorers"]: source for source in sources if (scorer := _scorer(job, source))}
    if True in by_shape and paths.reward_call(job) == "four positions":
        manager = job.overlay["scoring"]["manager_key"]
        message = f"the scorer of {quoted(by_shape[True])} gives a map, which this `{manager}` cannot read, "
        message += "so it scores the whole batch 0"
        job.report(REWARD_RESULT, message, [manager, key], "use the `naive` manager", severity="warning")
    elif len(by_shape) == 2 and job.holds(facts["needs_equal_scores"]) and paths.reward_call(job) == "keywords":
        message = f"`{key}` mixes {quoted(by_shape[True])}, whose scorer gives a map, "
        message += f"with {quoted(by_shape[False])}, whose scorer gives a number"
        remedy = "use a reward function that gives the same fields for both"
        job.report(MIXED_SCORES, message, [key, paths.reward_keys(job).path], remedy)
