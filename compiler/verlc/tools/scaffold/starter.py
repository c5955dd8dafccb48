"""A starting script for a new job, put together from the parts in a profile's `starters.toml`."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.errors import InputError, VerlcError
from verlc.core.source import Source
from verlc.frontend.overrides import format_value
from verlc.frontend.yaml import read_yaml
from verlc.lint.job import load_job
from verlc.lint.results import ReportedDiagnostic, reported_diagnostic
from verlc.lint.rules.whole_job import sizes_for_the_model
from verlc.tools.scaffold.parts import PARTS, StartersOverlay
from verlc.tools.scaffold.render import HOME, render, waived_for
from verlc.upstream.profiles import Profile, load_profile, profile_ids

_LEAST_MINI_BATCH = 64
_UPDATES_A_STEP = 4
# verl shares a step's sequences evenly among this many workers of its agent loop.
_AGENT_WORKERS = 8


class StarterOptions(NamedTuple):
    algorithm: str
    model: str | None = None
    gpus: int = 8
    """On each node."""
    nodes: int = 1
    lora: int | None = None
    vision: bool = False
    loggers: tuple[str, ...] = ()
    resume: str = "auto"
    """`auto`, `never` or a checkpoint's folder."""
    train: str | None = None
    validation: str | None = None
    reward: str | None = None
    """`FILE` or `FILE:FUNCTION`."""
    name: str | None = None


class _ScriptSection(NamedTuple):
    name: str
    comment: list[str]
    words: list[str]


@dataclass(frozen=True)
class Starter:
    profile: str
    script: str
    module: str
    argv: list[str]
    unknowns: dict[str, str]
    """The shell expression for each placeholder in `argv`."""
    path: str | None
    """Where the script was written."""
    diagnostics: list[ReportedDiagnostic]
    """The warnings of `lint` on the script."""


def starters_of(profile: Profile) -> StartersOverlay:
    return cast(StartersOverlay, profile.overlay("starters"))


def make_starter(profile_name: str, options: StarterOptions) -> Starter:
    """Raises VerlcError for what the release cannot run."""
    profile = load_profile(profile_name)
    _check_texts(options)
    overlay, names = starters_of(profile), list(_part_names(options))
    if refused := next(filter(overlay["refused"].get, names), None):
        raise VerlcError(f"{profile.id} {overlay['refused'][refused]}", _profiles_with(profile, refused))
    module = next(filter(None, map(overlay["modules"].get, names)), profile.module)
    sections = _sections(profile, names, _parameters(overlay, options))

    def linted() -> tuple[list[str], list[Diagnostic]]:
        words = [word for section in sections for word in section.words]
        return words, load_job(None, words, profile=str(profile.root or profile.id), module=module).diagnostics

    argv, diagnostics = linted()
    if sizes := sizes_for_the_model(diagnostics):
        next(each for each in sections if each.name == "model").words.extend(f"{k}={v}" for k, v in sizes.items())
        argv, diagnostics = linted()
    if errors := errors_in(diagnostics):
        raise VerlcError(f"{profile.id} would not run this job: {errors[0].message}", errors[0].help)
    script = render(
        "starter",
        profile=(profile.base or profile).id,
        is_fork=profile.base is not None,
        title=PARTS[options.algorithm].title,
        module=module,
        sections=sections,
        nodes=options.nodes,
        waived=waived_for(argv),
    )
    warnings = [reported_diagnostic(found) for found in diagnostics if found.severity == "warning"]
    return Starter(profile.id, script, module, argv, {HOME: "${HOME}"}, None, warnings)


def _check_texts(options: StarterOptions) -> None:
    for name, text in options._asdict().items():
        if isinstance(text, str) and not (text.strip() and text.isprintable()):
            option = {"train": "dataset", "validation": "eval-dataset"}.get(name, name)
            raise InputError(f"--{option} is empty, or holds a control character", "give it one line of plain text")


def _part_names(options: StarterOptions) -> Iterator[str]:
    yield from ("data", "model", "rollout", options.algorithm, "own-reward" if options.reward else "reward", "run")
    optional = {
        "lora": options.lora,
        "vision": options.vision,
        "vision-lora": options.vision and options.lora,
        "resume-never": options.resume == "never",
        "resume-path": options.resume not in ("auto", "never"),
    }
    yield from (name for name, is_wanted in optional.items() if is_wanted)


def _profiles_with(profile: Profile, part: str) -> str:
    able = [name for name in profile_ids() if part not in starters_of(load_profile(name))["refused"]]
    own = [name for name in able if name in profile_ids(profile.system)]
    return f"these profiles can: {', '.join(own or able)}"


def _parameters(overlay: StartersOverlay, options: StarterOptions) -> dict[str, Any]:
    unit = math.lcm(options.gpus * options.nodes, _AGENT_WORKERS)
    mini_batch = math.ceil(_LEAST_MINI_BATCH / unit) * unit
    given = {name: value for name, value in options._asdict().items() if value}
    samples = overlay["samples"]["vision" if options.vision else "text"]
    values = {name: re.sub("^~", HOME, text) for name, text in samples.items()} | given
    file, colon, function = str(values.get("reward")).rpartition(":")
    if not (colon and function.isidentifier()):
        file, function = str(values.get("reward")), "compute_score"
    model = re.sub(r"[^\w.]+", "-", str(values["model"]).rstrip("/").rpartition("/")[2]).lower()
    loggers = list(dict.fromkeys(("console", *options.loggers)))
    derived = {
        "mini_batch": mini_batch,
        "batch": _UPDATES_A_STEP * mini_batch,
        "lora_alpha": 2 * (options.lora or 0),
        "name": f"{options.algorithm.replace('++', '-pp')}-{model}",
        "reward_file": file,
        "reward_function": function,
    }
    return {**derived, **values, "reward": f"{file}:{function}", "loggers": loggers}


def _sections(profile: Profile, names: list[str], parameters: Mapping[str, Any]) -> list[_ScriptSection]:
    """A key that several parts set goes to the last of them, so that it stands next to the comment that explains it."""
    overlay = starters_of(profile)
    last = {key: name for name in names for key in overlay["parts"].get(name, {})}
    sections: dict[str, _ScriptSection] = {}
    for name in names:
        # A part without keys only says what the data must hold.
        array = PARTS[name].section if name in overlay["parts"] else "data"
        section = sections.setdefault(array, _ScriptSection(array, [], []))
        section.comment.extend(overlay["comments"].get(name, PARTS[name].comment).splitlines())
        for key, value in overlay["parts"].get(name, {}).items():
            if last[key] == name:
                filled = parameters[value[1:-1]] if isinstance(value, str) and value.startswith("{") else value
                section.words.append(f"{key}={_value_text(profile, filled)}")
    return [section for section in sections.values() if section.words]


def _value_text(profile: Profile, value: Any) -> str:
    if isinstance(value, str):
        # Both systems would take `${` for an interpolation.
        value = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", value)
    if profile.uses_hydra or not isinstance(value, str):
        return format_value(value)
    return value if _is_plain_yaml(value) else json.dumps(value, ensure_ascii=False)


def _is_plain_yaml(text: str) -> bool:
    """Without Hydra, each value is read as YAML."""
    try:
        return bool(read_yaml(Source("", f"key: {text}")).data == {"key": text})
    except InputError:
        return False
