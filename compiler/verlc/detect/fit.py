"""The last resort: the release that has the keys which a job sets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from verlc.config import flatten
from verlc.detect.choice import Choice
from verlc.detect.pins import Pin
from verlc.errors import InputError
from verlc.launch import Launch
from verlc.profiles import load_profile
from verlc.source import Source

_KEY = re.compile(r"(\+{0,2}|~)(\w[\w.]*)(?:=|$)")


def within(pin: Pin, launch: Launch) -> Choice:
    if pin.is_exact:
        return Choice(load_profile(pin.profiles[0]), pin.place)
    guess = best(pin.profiles, launch)
    return guess._replace(reason=f"a guess: {pin.place}")


def best(names: Sequence[str], launch: Launch) -> Choice:
    """The newest of the profiles that have the launch's module and the most of its keys."""
    from verlc.profiles.fit import rank

    newest = load_profile(names[0])
    if launch.module != newest.module:
        names = [name for name in names if launch.module in load_profile(name).facts("modules")] or names
    misfits = dict(rank(newest.system, _keys_of(launch), launch.module))
    fewest = min(misfits[name] for name in names)
    first, *rivals = (name for name in names if misfits[name] == fewest)
    reason = "the newest of the releases that the keys fit best" if rivals else "the keys fit this release best"
    return Choice(load_profile(first), f"a guess: {reason}", guessed=True, rivals=tuple(rivals))


def _keys_of(launch: Launch) -> dict[str, str]:
    """Each key that the job sets, with its prefix."""
    keys = {found[2]: found[1] for word in launch.words if (found := _KEY.match(word.text))}
    file = next((w.text.removeprefix("config=") for w in launch.words if w.text.startswith("config=")), None)
    if not (launch.document or file):
        return keys
    from verlc.read.yaml import read_yaml

    try:
        data = read_yaml(launch.document or Source.read(Path(launch.directory, file or ""))).data
    except InputError:
        return keys  # Composing reports the cause.
    return {**dict.fromkeys(flatten(data) if isinstance(data, dict) else (), ""), **keys}
