"""Write profiles/keys.json from the bundled profiles: `python scripts/key_index.py`."""

import json

from verlc.core.files import bundled, write_text
from verlc.core.trees import MISSING, key_and_sections
from verlc.upstream.catalog import defaults, defaults_by_engine, entry_points
from verlc.upstream.profiles import load_profile, newest_profiles, profile_ids
from verlc.upstream.profiles.index import ABSENT, FILLED, OPEN, PRESENT


def marks(values):
    found = {name: PRESENT for key in values for name in key_and_sections(key)}
    for key, value in values.items():
        if value == {}:
            found[key] = OPEN
        elif value not in (None, MISSING) and not isinstance(value, list):
            found[key] = FILLED
    return found


def trainer_marks(profile):
    """A key counts as filled only if it is so under every engine that has its section."""
    trees = [marks(values) for values in defaults_by_engine(profile).values()]
    merged = {}
    for key in {key for tree in trees for key in tree}:
        section = key.rpartition(".")[0]
        seen = {tree.get(key, PRESENT) for tree in trees if not section or section in tree}
        merged[key] = FILLED if seen == {FILLED} else OPEN if OPEN in seen else PRESENT
    return merged


def own_marks(profile, module, trainer):
    found = marks(defaults(profile, module)) if module in entry_points(profile) else {}
    return {key: mark for key, mark in found.items() if key not in trainer or FILLED == trainer[key] != mark}


def rows(columns):
    keys = sorted({key for column in columns for key in column})
    return {key: "".join(column.get(key, ABSENT) for column in columns) for key in keys}


def index(system):
    releases = profile_ids(system)[::-1]
    profiles = [load_profile(name) for name in releases]
    trainers = [trainer_marks(profile) for profile in profiles]
    modules = rows([{module: PRESENT for module in entry_points(p) if module != p.module} for p in profiles])
    module_keys = {
        module: rows([own_marks(p, module, trainer) for p, trainer in zip(profiles, trainers, strict=True)])
        for module in modules
    }
    return {"releases": releases, "keys": rows(trainers), "modules": modules, "module_keys": module_keys}


def text():
    systems = [newest.system for newest in newest_profiles()]
    return json.dumps({system: index(system) for system in systems}, indent=0) + "\n"


if __name__ == "__main__":
    write_text(bundled("profiles") / "keys.json", text())
