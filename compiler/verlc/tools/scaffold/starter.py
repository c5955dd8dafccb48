"""A starting script for a new job, put together from the parts in a profile's `launch.toml`."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError, VerlcError
from verlc.core.source import Source
from verlc.frontend.overrides import format_value
from verlc.frontend.yaml import read_yaml
from verlc.lint.job import load_job
from verlc.tools.scaffold.render import HOME, render, waived_for
from verlc.upstream.profiles import Profile, load_profile, profile_ids

_LEAST_MINI_BATCH = 64
_UPDATES_A_STEP = 4
# verl shares a step's sequences evenly among this many workers of its agent loop.
_AGENT_WORKERS = 8


class Wishes(NamedTuple):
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


class Section(NamedTuple):
    name: str
    comment: list[str]
    words: list[str]


class Starter(NamedTuple):
    script: str
    module: str
    argv: list[str]
    warnings: list[Diagnostic]


def starter(profile: Profile, wishes: Wishes) -> Starter:
    """Raises VerlcError for what the release cannot run."""
    _check_texts(wishes)
    overlay = profile.overlay("launch")
    names = list(_part_names(wishes))
    for name in names:
        if name in overlay["refused"]:
            raise VerlcError(f"{profile.id} {overlay['refused'][name]}", _elsewhere(profile, name))
    parts = [overlay["parts"][name] for name in names]
    module = next((part["module"] for part in parts if "module" in part), profile.module)
    sections = _sections(profile, parts, _parameters(overlay, wishes))
    argv = [word for section in sections for word in section.words]

    diagnostics = load_job(None, argv, profile=str(profile.root or profile.id), module=module).diagnostics
    if error := next((found for found in diagnostics if found.severity == "error"), None):
        raise VerlcError(f"{profile.id} would not run this job: {error.message}", error.help)
    script = render(
        "starter",
        profile=(profile.base or profile).id,
        is_fork=profile.base is not None,
        title=overlay["parts"][wishes.algorithm]["title"],
        module=module,
        sections=sections,
        nodes=wishes.nodes,
        waived=waived_for(argv),
    )
    return Starter(script, module, argv, [found for found in diagnostics if found.severity == "warning"])


def _check_texts(wishes: Wishes) -> None:
    for name, text in wishes._asdict().items():
        if isinstance(text, str) and not (text.strip() and text.isprintable()):
            option = {"train": "dataset", "validation": "eval-dataset"}.get(name, name)
            raise InputError(f"--{option} is empty, or holds a control character", "give it one line of plain text")


def _part_names(wishes: Wishes) -> Iterator[str]:
    yield from ("data", "model", "rollout", wishes.algorithm, "own-reward" if wishes.reward else "reward", "run")
    optional = {
        "lora": wishes.lora,
        "vision": wishes.vision,
        "vision-lora": wishes.vision and wishes.lora,
        "resume-never": wishes.resume == "never",
        "resume-path": wishes.resume not in ("auto", "never"),
    }
    yield from (name for name, is_wanted in optional.items() if is_wanted)


def _elsewhere(profile: Profile, part: str) -> str:
    able = [name for name in profile_ids() if part not in load_profile(name).overlay("launch")["refused"]]
    own = [name for name in able if name in profile_ids(profile.system)]
    return f"these profiles can: {', '.join(own or able)}"


def _parameters(overlay: Mapping[str, Any], wishes: Wishes) -> dict[str, Any]:
    unit = math.lcm(wishes.gpus * wishes.nodes, _AGENT_WORKERS)
    mini_batch = math.ceil(_LEAST_MINI_BATCH / unit) * unit
    given = {name: value for name, value in wishes._asdict().items() if value}
    samples = overlay["samples"]["vision" if wishes.vision else "text"]
    values = {name: re.sub("^~", HOME, text) for name, text in samples.items()} | {"loggers": ["console"], **given}
    file, colon, function = str(values.get("reward")).rpartition(":")
    if not (colon and function.isidentifier()):
        file, function = str(values.get("reward")), "compute_score"
    model = re.sub(r"[^\w.]+", "-", str(values["model"]).rstrip("/").rpartition("/")[2]).lower()
    derived = {
        "mini_batch": mini_batch,
        "batch": _UPDATES_A_STEP * mini_batch,
        "lora_alpha": 2 * (wishes.lora or 0),
        "name": f"{wishes.algorithm.replace('++', '-pp')}-{model}",
        "reward_file": file,
        "reward_function": function,
    }
    return {**derived, **values, "reward": f"{file}:{function}"}


def _sections(profile: Profile, parts: list[Mapping[str, Any]], parameters: Mapping[str, Any]) -> list[Section]:
    """A later part may give an earlier one's key another value, which then stands where the reason for it is."""
    last = {key: part for part in parts for key in part.get("set", {})}
    sections: dict[str, Section] = {}
    for part in parts:
        section = sections.setdefault(part["section"], Section(part["section"], [], []))
        section.comment.extend(part.get("comment", "").strip().splitlines())
        for key, value in part.get("set", {}).items():
            if last[key] is part:
                is_parameter = isinstance(value, str) and value.startswith("{")
                text = _value_text(profile, parameters[value[1:-1]] if is_parameter else value)
                section.words.append(f"{key}={text}")
    return [section for section in sections.values() if section.words]


def _value_text(profile: Profile, value: Any) -> str:
    if isinstance(value, str):
        # Both systems would take `${` for an interpolation.
        value = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", value)
    if profile.system == "verl" or not isinstance(value, str):
        return format_value(value)
    return value if _is_plain_yaml(value) else json.dumps(value, ensure_ascii=False)


def _is_plain_yaml(text: str) -> bool:
    """EasyR1 reads each value as YAML."""
    try:
        return bool(read_yaml(Source("", f"key: {text}")).data == {"key": text})
    except InputError:
        return False
