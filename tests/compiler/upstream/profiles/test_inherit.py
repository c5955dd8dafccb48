import pytest

from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.inherit import extend

BASE = {"names": {"a": "1", "b": "2"}, "order": ["x", "y"]}


def test_tables_merge_and_plain_lists_are_replaced():
    merged = extend(BASE, {"names": {"c": "3", "drop": ["a"]}, "order": ["z"]})
    assert merged == {**BASE, "names": {"b": "2", "c": "3"}, "order": ["z"]}


def test_a_changed_entry_keeps_its_place_and_a_new_one_goes_last():
    assert list(extend(BASE, {"names": {"c": "3", "a": "4"}})["names"].items()) == [("a", "4"), ("b", "2"), ("c", "3")]
    assert BASE["names"] == {"a": "1", "b": "2"}


def test_a_name_with_braces_stands_for_several_entries():
    changes = {"{a,b}.{x,y}": {"to": ["new.{a,b}", "{other}"]}, "b.y": {"more": 1}, "drop": ["{names,order}"]}
    to_a, to_b = {"to": ["new.a", "{other}"]}, {"to": ["new.b", "{other}"]}
    assert extend(BASE, changes) == {"a.x": to_a, "a.y": to_a, "b.x": to_b, "b.y": to_b | {"more": 1}}


def test_dropping_what_is_not_there_is_a_mistake():
    with pytest.raises(ValueError, match="three"):
        extend(BASE, {"names": {"drop": ["three"]}})


def test_an_overlay_extends_the_previous_releases_and_may_be_absent():
    releases = {name: load_profile(f"verl-{name}") for name in ("0.4.1", "0.5.0", "0.6.1", "0.7.0")}
    assert ["dumps" in profile.release for profile in releases.values()] == [False, True, True, True]
    assert ["wheel_leftovers" in profile.release for profile in releases.values()] == [False, True, False, False]


def test_a_new_release_does_not_repeat_the_changes_of_the_last(tmp_path):
    new = Profile("verl-99", tmp_path, {})
    new.previous = load_profile("verl-0.9.1")
    assert {**new.release, "changes": new.previous.release["changes"]} == new.previous.release
    assert "changes" not in new.release
    assert new.overlay("keys") == new.previous.overlay("keys")


def test_the_merged_copy_in_a_wheel_is_taken_as_it_is(tmp_path):
    (tmp_path / "overlay").mkdir()
    (tmp_path / "overlay/keys.toml.json").write_text('{"moves": {}}')
    assert Profile("verl-0.9.1", tmp_path, {}).overlay("keys") == {"moves": {}}
