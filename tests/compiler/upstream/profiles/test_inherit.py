import pytest

from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.inherit import extend

BASE = {
    "names": {"a": "1", "b": "2"},
    "order": ["x", "y"],
    "checks": [{"id": "one", "must": "a", "when": "b"}, {"id": "two", "must": "b"}, {"must": "c"}],
}


def test_tables_merge_and_plain_lists_are_replaced():
    merged = extend(BASE, {"names": {"c": "3", "drop": ["a"]}, "order": ["z"]})
    assert merged == {**BASE, "names": {"b": "2", "c": "3"}, "order": ["z"]}


def test_entries_change_by_id_and_new_ones_go_first():
    changes = {"drop": ["checks.two"], "checks": [{"id": "one", "must": "z", "drop": ["when"]}, {"must": "new"}]}
    assert extend(BASE, changes)["checks"] == [{"must": "new"}, {"id": "one", "must": "z"}, {"must": "c"}]
    assert BASE["checks"][0] == {"id": "one", "must": "a", "when": "b"}


def test_dropping_what_is_not_there_is_a_mistake():
    with pytest.raises(ValueError, match=r"checks\.three"):
        extend(BASE, {"drop": ["checks.three"]})


def test_an_overlay_extends_the_previous_releases_and_may_be_absent():
    releases = {name: load_profile(f"verl-{name}") for name in ("0.4.1", "0.5.0", "0.6.1", "0.7.0")}
    assert ["dumps" in profile.release for profile in releases.values()] == [False, True, True, True]
    assert ["wheel_leftovers" in profile.release for profile in releases.values()] == [False, True, False, False]
    assert not (releases["0.7.0"].folder / "overlay/release.toml").exists()


def test_a_new_release_does_not_repeat_the_changes_of_the_last(tmp_path):
    new = Profile("verl-99", tmp_path, {})
    new.previous = load_profile("verl-0.9.1")
    assert new.release == new.previous.release
    assert new.overlay("renames") == new.overlay("migration") == {}
