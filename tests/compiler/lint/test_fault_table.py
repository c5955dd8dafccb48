"""Each release's `faults/` refers only to things that exist."""

from collections import Counter

import pytest

from verlc.core.files import read_bundled
from verlc.lint.expression import expressions
from verlc.lint.fault_table import KINDS, check_groups, checks_in, fault_table
from verlc.lint.registry import known_codes
from verlc.lint.rules.ignored.known_keys import ignored_keys
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.functions import citations_in, release_functions

each_profile = pytest.mark.parametrize("profile", list(map(load_profile, profile_ids())), ids=profile_ids())


def checks_of(group):
    return [check for kind in KINDS for check in checks_in(group, kind)]


def ignored_entries(profile):
    return [each.entry for entries in ignored_keys(profile).values() for each in entries]


@each_profile
def test_checks_name_real_classes_fields_choices_and_rules(profile):
    classes = profile.facts("dataclasses")["classes"]
    fields = {path.rpartition(".")[2]: facts["fields"] for path, facts in classes.items()}
    for group in check_groups(profile):
        checks = checks_of(group)
        texts = [each[part] for each in (group, *checks) for part in ("when", "must") if part in each]
        paths = [path for text in texts for path in expressions(profile)[text].paths()]
        own = {path.split(".")[1] for path in (*paths, *(c["key"] for c in checks)) if path.startswith("self.")}
        assert "teacher_routes" in group or all(own <= set(fields[each]) for each in group.get("classes", ()))
        assert "classes" in group or not own
        assert all(check["choice_set"] in profile.facts("choices") for check in checks if "choice_set" in check)
        assert all(check["rule"] in known_codes() for check in checks if "rule" in check)
        assert all("rule" in relation for relation in checks_in(group, "relations"))


@each_profile
def test_a_condition_uses_no_undefined_name(profile):
    """A name that a release has dropped would be read as a key, and the check would pass in silence."""
    groups = check_groups(profile)
    entries = [*groups, *(check for group in groups for check in checks_of(group)), *ignored_entries(profile)]
    entries += fault_table(profile).get("sections", {}).values()
    texts = [entry[part] for entry in entries for part in ("when", "must", "harmless") if part in entry]
    bare = {path for text in texts for path in expressions(profile)[text].paths() if "." not in path}
    assert bare <= {"model_engine", "distillation", "skip", "ulysses_sequence_parallel_size", "use_remove_padding"}


@each_profile
def test_cited_functions_are_in_the_release(profile):
    table = {name: part for name, part in fault_table(profile).items() if name != "files"}
    functions = release_functions(profile)
    # A profile is made from the package, and the recipes are outside it.
    cited = {each for each in citations_in(table) if not each.file.startswith("recipe/")}
    assert any(each.name for each in cited)
    assert sorted(str(each) for each in cited if each.name not in functions.get(each.file, ())) == []


@each_profile
def test_no_two_files_of_a_release_define_one_name(profile):
    """The later file would win in silence."""
    files = (profile.folder / "overlay/faults").glob("*.toml")
    names = Counter(name for file in files for name in read_bundled(file).get("names", ()) if name != "drop")
    assert [name for name, count in names.items() if count > 1] == []
