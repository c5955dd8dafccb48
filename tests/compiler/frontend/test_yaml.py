import pytest
import yaml
from hypothesis import strategies as st
from omegaconf._utils import get_yaml_loader

from tests.compiler.sweeps import sweep
from verlc.core.source import Position, Source
from verlc.frontend.yaml import YamlError, read_yaml

TEXT = "base: &base\n  lr: 1e-6\n  day: 2025-01-02\nactor:\n  <<: *base\n  lr: 2\n  tags: [a, b]\n"


def read(text):
    return read_yaml(Source("job.yaml", text))


def refusal(text):
    with pytest.raises(YamlError) as caught:
        read(text)
    return caught.value.diagnostic


def test_data_and_positions():
    document = read(TEXT)
    assert document.data["base"] == {"lr": 1e-6, "day": "2025-01-02"}
    assert document.data["actor"] == {"lr": 2, "day": "2025-01-02", "tags": ["a", "b"]}
    assert document.positions["actor.lr"] == Position("job.yaml", 6, 3, 2)
    assert document.positions["actor.day"] == Position("job.yaml", 3, 3, 3)
    assert document.positions["actor.tags.1"] == Position("job.yaml", 7, 13, 1)


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert read("\ufeff" + TEXT.replace("\n", "\r\n")) == read(TEXT)


def test_a_file_with_lone_carriage_returns_has_the_lines_that_yaml_sees(tmp_path):
    (tmp_path / "job.yaml").write_text(TEXT, newline="\r")
    assert Source.read(tmp_path / "job.yaml").lines == TEXT.split("\n")


def test_an_alias_is_a_copy():
    data = read("a: &a [1]\nb: *a").data
    assert data["a"] == data["b"]
    assert data["a"] is not data["b"]


PIECES = [*"0019._:eE+-xb ,[]{}'#&*~=\t", ".inf", "yes", "No", "null", "2025-01-02", "\n  ", "a", ": ", "- ", "<<"]


@sweep(1500, st.lists(st.sampled_from(PIECES), max_size=6) | st.lists(st.sampled_from("01._eE+-"), max_size=7))
def test_values_are_read_as_omegaconf_reads_them(pieces):
    text = "key: " + "".join(pieces)
    try:
        wanted = repr(yaml.load(text, get_yaml_loader()))
    except (yaml.YAMLError, ValueError):
        wanted = "refused"
    try:
        found = repr(read(text).data)
    except YamlError:
        found = "refused"
    # OmegaConf refuses a null key one step after loading.
    assert found == ("refused" if "None: " in wanted else wanted)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a:\n\tb: hunter2", 2, "tab"),
        ("a: 1\n---\nb: hunter2", 2, "second document"),
        ("a: 1\nb: 'hunter2\nc: 1", 2, "never closed"),
        ("a: [hunter2\nb: 1", 1, "not closed"),
        ("a: *hunter2", 1, "alias"),
        ("a: !hunter2 x", 1, "tag"),
        ("a: !!python/object/apply:os.getcwd [hunter2]", 1, "tag"),
        ("a: !!int hunter2", 1, "not a valid int"),
        ("a:\n    b: 1\n  c: hunter2", 3, "does not fit"),
        ("a: 1\nb: hunter2\udce9", 2, "not UTF-8"),
        ("a: hunter2\x07", 1, "U+0007"),
        ("a:\n  b:\xa0hunter2\n  c: 1", 2, "no-break space"),
        ("```yaml\na: hunter2\n```", 1, "Markdown fence"),
        ("? [hunter2]\n: 1", 1, "a key must be"),
    ],
)
def test_broken_yaml_names_its_cause_and_never_the_value(text, line, cause):
    diagnostic = refusal(text)
    assert (diagnostic.code, diagnostic.position.line) == ("yaml-syntax", line)
    assert cause in diagnostic.message
    assert "hunter2" not in diagnostic.message + diagnostic.help


def test_a_duplicate_key_names_both_lines():
    diagnostic = refusal("data:\n  seed: 1\n  shuffle: true\n  seed: 2\n")
    assert (diagnostic.code, diagnostic.message) == ("yaml-duplicate-key", "`seed` is set twice, on lines 2 and 4")


def doubling(entry):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {entry.format(f'*a{n}')}\n" for n in range(100))


@pytest.mark.parametrize(
    "text",
    [
        "[" * 5000,
        "a: &a [*a]",
        doubling("[{0}, {0}]"),
        doubling("{{<<: [{0}, {0}]}}"),
        doubling("[{0}]"),
        f"a: &a {'x' * 20_000}\nb: [{'*a,' * 1000}]",
        "#" * (2 << 20),
    ],
    ids=["nesting", "recursion", "aliases", "merges", "nesting by alias", "long aliases", "size"],
)
def test_limits(text):
    assert refusal(text).code == "yaml-limit"
