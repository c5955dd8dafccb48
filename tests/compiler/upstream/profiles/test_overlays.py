"""Every profile's four overlay files fit their typed models, and cite files that exist."""

import re
from typing import Annotated, Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest
import typing_extensions
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from verlc.lint.fault_table import FaultTable
from verlc.tools.scaffold.parts import StartersOverlay
from verlc.upstream.key_table import key_table
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.profile import OVERLAYS
from verlc.upstream.profiles.release import Release

each_profile = pytest.mark.parametrize("profile", list(map(load_profile, profile_ids())), ids=profile_ids())


def strict(kind):
    """The type with each TypedDict closed to unknown fields. Before Python 3.12, pydantic takes only the backport's."""
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        optional = {name: typing_extensions.NotRequired[strict(hints[name])] for name in kind.__optional_keys__}
        fields = {name: strict(hints[name]) for name in kind.__required_keys__} | optional
        return with_config(ConfigDict(extra="forbid", strict=True))(typing_extensions.TypedDict(kind.__name__, fields))
    if get_origin(kind) in (None, Literal, Annotated):
        return kind
    origin = get_origin(kind) if get_origin(kind) in (dict, list) else typing_extensions.Union
    return origin[tuple(map(strict, get_args(kind)))]


MODELS = {"release": Release, "faults": FaultTable, "starters": StartersOverlay}
VALIDATORS = {name: TypeAdapter(strict(model)).validate_python for name, model in MODELS.items()}


@each_profile
def test_each_file_fits_its_model(profile):
    assert {file.name.removesuffix(".toml") for file in profile.folder.glob("overlay/*")} <= set(OVERLAYS)
    assert key_table(profile)
    for name, validate in VALIDATORS.items():
        validate(profile.overlay(name))


@pytest.mark.parametrize("entry", [{"source": "a.py", "typo": 1}, {"source": "a.py", "keys": "one"}, {"keys": []}])
def test_an_unknown_mistyped_or_missing_field_is_refused(entry):
    with pytest.raises(ValidationError):
        VALIDATORS["faults"]({"dead": {"new": entry}})


@each_profile
def test_lines_are_short(profile):
    lines = [line for file in profile.folder.glob("overlay/**/*.toml") for line in file.read_text().splitlines()]
    assert [line for line in lines if len(line) > 120] == []


def has_module(profile, path):
    """The path is that of a module or a package, and may leave out `verl/`."""
    wanted = f"verl/{path.removeprefix('verl/')}"
    return any(file == wanted or file.startswith(f"{wanted}/") for file in profile.facts("syntax"))


@each_profile
def test_facts_about_local_files_cite_their_own_release(profile):
    tables = profile.overlay("faults")["files"].values()
    cited = {file for table in tables if "source" in table for file in table["source"].split(", ")}
    assert cited
    assert [file for file in cited if not has_module(profile, file)] == []


@pytest.mark.parametrize("system", ["verl", "easyr1"])
def test_an_entry_of_the_key_table_cites_a_release_that_has_the_entry(system):
    is_found = {}
    for profile in map(load_profile, profile_ids(system)):
        for table in ("learned", "bugs", "entries", "dead", "limits", "approximations", "rules"):
            for name, entry in getattr(key_table(profile), table).items():
                citation = table, name, entry.source
                is_found[citation] = is_found.get(citation) or has_file(profile, entry.source)
    assert [citation for citation, found in is_found.items() if not found] == []


def has_file(profile, path):
    config = path.partition("trainer/config/")[2].removesuffix(".yaml")
    return config in profile.facts("configs") if path.endswith(".yaml") else has_module(profile, path)


@each_profile
def test_changes_cite_one_of_the_two_releases(profile):
    file = profile.folder / "overlay/release.toml"
    changes = file.read_text().partition("[changes.")[2] if file.exists() else ""
    cited = re.findall(r"verl/[\w/]+\.(?:py|yaml)", changes)
    assert [path for path in cited if not has_file(profile, path) and not has_file(profile.previous, path)] == []
