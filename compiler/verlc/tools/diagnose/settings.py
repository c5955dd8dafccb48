"""The failed job's settings: from the user's input, or else from what the log echoes."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from verlc.core.errors import VerlcError
from verlc.core.trees import flatten, is_under
from verlc.lint.job import Job, load_job
from verlc.tools.diagnose.lines import LogLine
from verlc.tools.diagnose.scan import LogScan
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile, load_profile, newest_profiles, profile_ids
from verlc.upstream.profiles.index import index_of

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
    names = _having_frames([target.choice.profile.id, *target.choice.other_candidates], found)
    jobs = [job if name == target.choice.profile.id else load(name) for name in names]
    configs = ((each.only_config(), whole and not each.load_errors) for each in jobs)
    readings = {config.profile: _known(config, is_whole) for config, is_whole in configs if config}
    return KnownSettings(origin, readings, jobs[0]) if readings else None


def from_log(found: LogScan, profile: str | None) -> KnownSettings | None:
    if values := _printed_values(found.printed_config):
        shapes = {each.system: each.release["trainer_shape"] for each in newest_profiles()}
        system = max(shapes, key=lambda system: sum(is_under(key, *shapes[system]) for key in values))
        release = load_profile(profile or _having_keys(system, values))
        return KnownSettings("printed-config", {release: values}) if release.system == system else None
    for origin, module, words in _echoed_words(found):
        # The job's own YAML is on the cluster, and a file of that name here may be another.
        kept = _without_files(words)
        load = partial(_load, kept, module)
        with suppress(VerlcError):
            if known := from_job(load(profile), origin, found, load, whole=kept == words):
                return known
    return None


def _load(words: list[str], module: str | None, profile: str | None) -> Job:
    return load_job(None, words, profile=profile, module=module)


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


def _printed_values(log: bytes) -> dict[str, Any]:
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
    return values if "data.max_prompt_length" in values else {}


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


def _having_frames(names: list[str], found: LogScan) -> list[str]:
    """Of these releases, those that have the most of the upstream files in the log's tracebacks."""
    if len(names) == 1:
        return names
    frames = (frame for occurrence in found.occurrences.values() for frame in occurrence.frames)
    modules = {path[1].replace("/", ".") for frame in frames if (path := re.match(r"(?:.*/)?(verl/.+)\.py:", frame))}
    shared = {name: len(modules.intersection(load_profile(name).facts("modules"))) for name in names}
    return [name for name in names if shared[name] == max(shared.values())]
