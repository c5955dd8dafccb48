"""The failed job's settings: from the user's input, or else from what the log echoes."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from verlc.core.errors import VerlcError
from verlc.core.trees import flatten, is_under
from verlc.lint.job import Job, load_job
from verlc.tools.diagnose.lines import LogLine
from verlc.tools.diagnose.scan import LogScan
from verlc.upstream.config import Config, Origin
from verlc.upstream.masking import mask_config
from verlc.upstream.profiles import Profile, load_profile, newest_profiles, profile_ids
from verlc.upstream.profiles.functions import release_functions
from verlc.upstream.profiles.index import index_of
from verlc.upstream.sites import function_at

_UNPARSABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_CONFIG_LINE = re.compile(r"""\s+["'\[\]{}\d-]|\s+(?:None|True|False|null|true|false)\b|}$""")

Readings = Mapping[Profile, Mapping[str, Any]]
"""The values that are known, by dotted key, under each release that the job may have run on, the likeliest first."""


class KnownSettings(NamedTuple):
    origin: str
    """`input`, `printed-config`, `command` or `overrides`."""
    readings: Readings
    job: Job | None = None


def from_job(
    job: Job, origin: str, found: LogScan, load: Callable[[str], Job], *, whole: bool = True
) -> KnownSettings | None:
    """`load(profile_id)` gives the same job under another release."""
    target = job.only_target()
    if target is None or target.config is None or target.choice is None:
        return None
    names = likeliest_releases([target.choice.profile.id, *target.choice.other_candidates], found)
    jobs = [job if name == target.choice.profile.id else load(name) for name in names]
    configs = ((each.only_config(), whole and not each.load_errors) for each in jobs)
    readings = {config.profile: _known(config, is_whole) for config, is_whole in configs if config}
    return KnownSettings(origin, readings, jobs[0]) if readings else None


def from_log(found: LogScan, profile: str | None) -> KnownSettings | None:
    if tree := _printed_tree(found.printed_config):
        values = flatten(tree)
        shapes = {each.system: each.release["trainer_shape"] for each in newest_profiles()}
        system = max(shapes, key=lambda system: sum(is_under(key, *shapes[system]) for key in values))
        release = load_profile(profile or _having_keys(system, values))
        if release.system != system:
            return None
        return KnownSettings("printed-config", {release: values}, _printed_job(tree, profile or release.id))
    for origin, module, words in _echoed_words(found):
        # The job's own YAML is on the cluster, and a file of that name here may be another.
        kept = _without_files(words)
        load = partial(_load, kept, module)
        with suppress(VerlcError):
            if known := from_job(load(profile), origin, found, load, whole=kept == words):
                return known
    return None


def _load(words: list[str], module: str | None, profile: str | None) -> Job:
    """Hydra lists the overrides without the name of the config, which in older releases chooses Megatron."""
    job = load_job(None, words, profile=profile, module=module)
    if module is None and job.load_errors and any(".megatron." in word for word in words):
        megatron = load_job(None, ["--config-name=ppo_megatron_trainer", *words], profile=profile)
        return min(job, megatron, key=lambda each: len(each.load_errors))
    return job


def _printed_job(tree: dict[str, Any], profile: str) -> Job:
    """A job with this config, in which what differs from the defaults counts as set."""
    job = load_job(None, [], profile=profile)
    (target,), values = job.targets, flatten(tree)
    assert target.config is not None
    defaults = target.config.values
    origins = {
        key: Origin("default" if defaults.get(key, value) == value else "override") for key, value in values.items()
    }
    config = replace(target.config, tree=tree, values=values, origins=origins)
    job.secrets.scan_tree(tree)
    return replace(job, targets=(replace(target, config=mask_config(config, job.secrets)),), faults=((),))


def _without_files(words: list[str]) -> list[str]:
    kept, rest = [], iter(words)
    for word in rest:
        if not re.match(r"config=|--config-(?:path|dir)\b|-c[pd]\b|hydra\.searchpath", word):
            kept.append(word)
        elif "=" not in word:
            next(rest, None)
    return kept


def _known(config: Config, whole: bool) -> dict[str, Any]:
    """Unless the whole job was seen, a default may have been overridden."""
    own = {setting.key for setting in config.settings}
    trusted = whole and not config.partial
    keys = (key for key in config.values if (trusted or key in own) and key not in config.doubtful)
    return {key: config.values[key] for key in keys}


def _echoed_words(found: LogScan) -> Iterator[tuple[str, str | None, list[str]]]:
    with suppress(ValueError):
        module, *words = shlex.split(found.command.partition(" -m ")[2])
        yield "command", module, words
    listed = _literal(found.overrides)
    if isinstance(listed, list) and listed and all(isinstance(word, str) for word in listed):
        yield "overrides", None, listed


def _printed_tree(log: bytes) -> dict[str, Any]:
    """verl prints its config with `pprint`, and EasyR1 as JSON whose second line starts `log`."""
    lines = map(LogLine.parse, log.splitlines())
    if not (first := next(lines, None)):
        return {}
    is_json, texts = first.text.startswith(" "), [first.text]
    for line in lines:
        if texts[-1] == "}" if is_json else texts[-1].endswith("}"):
            break
        if line.process == first.process and _CONFIG_LINE.match(line.text):
            texts.append(line.text)
    try:
        tree = json.loads("{" + "\n".join(texts)) if is_json else _literal("\n".join(texts))
        values = flatten(tree) if isinstance(tree, dict) else {}
    except _UNPARSABLE:
        return {}
    return tree if "data.max_prompt_length" in values else {}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(re.sub(r"(?<=[ \[])-?(?:inf|nan)(?=[,\]}])", "None", text))
    except _UNPARSABLE:
        return None


def _having_keys(system: str, values: Mapping[str, Any]) -> str:
    """The release that lacks the fewest of the printed keys and, among equals, has the fewest more."""
    index = index_of(system)

    def misfit(name: str) -> tuple[int, int]:
        release = index.releases.index(name)
        return sum(not index.has(key, release) for key in values), sum(index.has(key, release) for key in index.keys)

    return min(profile_ids(system), key=misfit)


def likeliest_releases(names: list[str], found: LogScan) -> list[str]:
    """Of these releases, those that have the most of the tracebacks' files and functions, at the lines shown."""
    frames = {frame for traceback in found.tracebacks for frame in traceback.frames if frame.is_upstream}
    if len(names) == 1 or not frames:
        return names

    def fit(name: str) -> tuple[int, int]:
        release = load_profile(name)
        files = release_functions(release.base or release)
        defined = {file: {each.rpartition(".")[2] for each in files.get(file, ())} for file in {f.file for f in frames}}
        present = sum(bool(defined[frame.file]) + (frame.function in defined[frame.file]) for frame in frames)
        places = [(frame.line, function_at(release, frame.file, frame.line, frame.function)) for frame in frames]
        within = [function.first <= line <= function.last for line, function in places if function]
        # In a fork some lines fall within their functions by chance.
        return present, len(within) > 2 and all(within)

    fits = {name: fit(name) for name in names}
    return [name for name in names if fits[name] == max(fits.values())]
