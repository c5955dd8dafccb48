"""The last resort: the release that has the keys which a job sets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import flatten
from verlc.frontend.launch import Launch
from verlc.upstream.compose.entries import own_program
from verlc.upstream.detect.choice import Choice
from verlc.upstream.detect.pins import Pin
from verlc.upstream.profiles import load_profile

_KEY = re.compile(r"(\+{0,2}|~)(\w[\w.]*)(?:=|$)")
_NAMES_A_FOLDER = re.compile(r"--config-(?:path|dir)|-c[pd]")


def within(pin: Pin, launch: Launch) -> Choice:
    if pin.is_exact:
        return Choice(load_profile(pin.profiles[0]), pin.place)
    guess = best(pin.profiles, launch)
    return guess._replace(reason=f"a guess: {pin.place}")


def best(names: Sequence[str], launch: Launch) -> Choice:
    """The newest of the profiles that have the launch's module and the most of its keys."""
    from verlc.upstream.profiles.fit import rank

    newest = load_profile(names[0])
    # A recipe on disk runs on releases that do not ship it, and may have other keys than those that do.
    module = None if launch.module == newest.module or own_program(launch, launch.module) else launch.module
    if module:
        names = [name for name in names if module in load_profile(name).facts("modules")] or names
    keys = _keys_of(launch)
    if has_files := newest.system == "verl" and _may_have_own_config(launch, newest.module):
        from verlc.upstream.detect import own_configs

        keys = own_configs.without_own(keys, launch, newest.id)
    misfits = dict(rank(newest.system, keys, module))
    fewest = min(misfits[name] for name in names)
    fitting = [name for name in names if misfits[name] == fewest]
    first, *rivals = own_configs.fitting(fitting, launch) if has_files else fitting
    reason = "the newest of the releases that the keys fit best" if rivals else "the keys fit this release best"
    return Choice(load_profile(first), f"a guess: {reason}", guessed=True, rivals=tuple(rivals))


def _may_have_own_config(launch: Launch, trainer: str) -> bool:
    if launch.document:
        return "defaults" in launch.document.text
    return launch.module != trainer or any(_NAMES_A_FOLDER.match(word.text) for word in launch.words)


def _keys_of(launch: Launch) -> dict[str, str]:
    """Each key that the job sets, with its prefix."""
    keys = {found[2]: found[1] for word in launch.words if (found := _KEY.match(word.text))}
    file = next((w.text.removeprefix("config=") for w in launch.words if w.text.startswith("config=")), None)
    if not (launch.document or file):
        return keys
    from verlc.frontend.yaml import read_yaml

    try:
        data = read_yaml(launch.document or Source.read(Path(launch.directory, file or ""))).data
    except InputError:
        return keys  # Composing reports the cause.
    return {**dict.fromkeys(flatten(data) if isinstance(data, dict) else (), ""), **keys}
