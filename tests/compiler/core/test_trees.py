from verlc.core.trees import ABSENT, flatten, is_under, key_and_sections, map_text, moved_key, nest, value_at

TREE = {"a": {"b": {"c": None}, "open": {}}, "list": ["x", {"y": "z"}, 1]}


def test_nest_undoes_flatten():
    assert nest(flatten(TREE)) == TREE
    assert nest({"a": 1, "a.b": 2}) == {"a": {"b": 2}}


def test_null_is_a_value_and_an_absent_key_is_not():
    assert [value_at(TREE, key) for key in ("a.b.c", "a.b", "a.b.c.d", "b")] == [None, {"c": None}, ABSENT, ABSENT]


def test_sections_end_at_a_dot():
    assert [is_under(key, "x", "a.b") for key in ("a.b", "a.b.c", "a.bc", "a")] == [True, True, False, False]
    assert (moved_key("a.b.c", "a.b", "z"), moved_key("a.bc", "a.b", "z")) == ("z.c", None)
    assert list(key_and_sections("a.b.c")) == ["a.b.c", "a.b", "a"]


def test_map_text_changes_values_and_leaves_keys():
    assert map_text(TREE, str.upper)["list"] == ["X", {"y": "Z"}, 1]
