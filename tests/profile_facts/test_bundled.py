"""The bundled facts are what the extractor gives, and the overlay refers only to things that exist."""

import re

import pytest
from omegaconf import OmegaConf

from verlc.lint.expression import Expressions
from verlc.profiles import load_profile, profile_ids
from verlc.profiles.extract import digest, extract_facts, write_facts

DIGESTS = {
    "easyr1-b44b311": "sha256:d9da984ade6fbc21d43f0a429e930ab32e51f50378e0ba1413767489f78e685f",
    "verl-0.9.0": "sha256:b477e63cfaeafba2a69064dafaeda9d61bcd4accca4ae59a3f0cbc73c4d937e8",
}


@pytest.mark.parametrize("name", profile_ids())
def test_identity_is_fixed_and_covers_the_facts(name):
    profile = load_profile(name)
    parts = [path.stem for path in (profile.folder / "generated").iterdir() if path.stem != "identity"]
    assert digest({part: profile.facts(part) for part in parts}) == profile.identity["digest"] == DIGESTS[name]
    assert re.fullmatch("[0-9a-f]{40}", profile.identity["commit"])


def test_the_wheel_gives_the_bundled_files(verl_source, tmp_path):
    profile = load_profile("verl-0.9.0")
    origin = {name: profile.identity[name] for name in ("repository", "commit")}
    write_facts(extract_facts(verl_source), tmp_path, **origin)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_text() for path in (profile.folder / "generated").iterdir()}


def test_documents_are_what_omegaconf_reads(verl_source):
    configs = load_profile("verl-0.9.0").facts("configs")
    assert configs["model_engine/dp"]["package"] == "_global_"
    for name, config in configs.items():
        loaded = OmegaConf.load(verl_source / f"verl/trainer/config/{name}.yaml")
        assert repr(config["document"]) == repr(OmegaConf.to_container(loaded)), name


def test_cited_files_exist(verl_source):
    overlay = load_profile("verl-0.9.0").overlay("checks")
    claims = [*overlay["sections"], *overlay["conversions"], *overlay["checks"]]
    cited = {file for claim in claims for file in claim["source"].split(", ")}
    assert [file for file in cited if not (verl_source / file).is_file()] == []


@pytest.mark.parametrize("name", profile_ids())
def test_checks_name_real_classes_fields_and_choices(name):
    profile = load_profile(name)
    overlay, classes = profile.overlay("checks"), profile.facts("dataclasses")["classes"]
    fields = {path.rpartition(".")[2]: facts["fields"] for path, facts in classes.items()}
    expressions = Expressions(overlay["names"])
    for group in overlay["checks"]:
        entries = [entry for family in group.values() if isinstance(family, list) for entry in family]
        entries = [group, *(entry for entry in entries if isinstance(entry, dict))]
        texts = [entry[part] for entry in entries for part in ("when", "must", "key") if part in entry]
        own = {path.split(".")[1] for text in texts for path in expressions[text].paths() if path.startswith("self.")}
        assert group["source"]
        assert "teacher_routes" in group or all(own <= set(fields[each]) for each in group.get("classes", ()))
        assert "classes" in group or not own
        assert all(entry["from"] in profile.facts("choices") for entry in entries if "from" in entry)
