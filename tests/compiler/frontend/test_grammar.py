import contextlib
import io
import warnings

import pytest
from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example
from hypothesis import strategies as st

from tests.compiler.sweeps import sweep
from tests.compiler.upstream.compose.launching import each_word
from verlc.core.diagnostics import errors_in
from verlc.core.errors import VerlcError
from verlc.core.source import Position
from verlc.frontend.hydra_flags import read_command_line
from verlc.frontend.launch import Word
from verlc.frontend.overrides import OverrideError, format_value, parse_override

PARSER = OverridesParser.create()
ACTIONS = {"CHANGE": "set", "ADD": "add", "FORCE_ADD": "force", "DEL": "delete"}


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


KEYS = joined(["a", "b_", "$", "-", ".", "/", "@", "0", "1", "_", "+", "~", " ", ":", "é"], 6)
TEXT = joined(
    [*"a01_.-+e \t\\'\",:=[]{}()$/@|?*%#é\n", "${a}", "${", "true", "Null", "inf", "NaN", "1e-6", "\\,", "\\ "], 6
)
ATOMS = TEXT | TEXT.map("'{}'".format) | TEXT.map('"{}"'.format) | joined([*"01_.-+eE"], 5) | joined([*"ab :"], 4)
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(ATOMS, inner), max_size=2).map(lambda pairs: f"{{{', '.join(map(':'.join, pairs))}}}")
        | st.tuples(st.sampled_from(["int", "str", "choice", "sort", "run"]), inner).map(lambda f: f"{f[0]}({f[1]})")
    ),
    max_leaves=4,
)


def by_hydra(text):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = PARSER.parse_override(text)
        value = "sweep" if parsed.is_sweep_override() else repr(parsed.value())
    except Exception:
        return None
    # Hydra parses an empty key, and fails on it a moment later.
    return (ACTIONS[parsed.type.name], parsed.key_or_group, parsed.package, value) if parsed.key_or_group else None


def by_verlc(text):
    try:
        action, key, package, value, sweep = parse_override(text)
    except OverrideError:
        return None
    return action, key, package, "sweep" if sweep else repr(value)


@sweep(1200, VALUES)
@example("range(1,4)")
@example("[int(1.5), float(2)]")
@example(r"'a\\\'b\\'")
@example("${oc.env:A,${b}}")
@example("1_000.0_1e1_0")
@example("a : ")
def test_values_parse_as_in_hydra(value):
    assert by_verlc(f"key={value}") == by_hydra(f"key={value}")


@sweep(600, KEYS, st.sampled_from(["", "=", "=1", "= x"]))
def test_keys_parse_as_in_hydra(key, rest):
    assert by_verlc(key + rest) == by_hydra(key + rest)


MAP_KEYS = st.integers() | st.booleans() | joined([*"ab.:, =[]\\/"], 4).map("k{}".format)
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(MAP_KEYS, inner, max_size=3),
    max_leaves=5,
)


@sweep(600, PLAIN)
def test_hydra_parses_a_formatted_value_back(value):
    assert by_hydra(f"key={format_value(value)}") == ("set", "key", None, repr(value))


@pytest.mark.parametrize("key", ["1", "true", "", "é", "a'b"])
def test_a_map_key_that_hydra_cannot_spell_is_refused(key):
    with pytest.raises(VerlcError, match="cannot spell"):
        format_value({key: 1})


def test_deep_nesting_is_refused():
    with pytest.raises(OverrideError, match="limit"):
        parse_override("a=" + "[" * 5000 + "]" * 5000)


ARGUMENTS = each_word("""
    a=1 b=2 x job all -1 --config-name --config-name=n -cn -cn=n -cnn --config-n --config --config-path=p -cp -cd
    -m --multi --multirun=1 -c -cjob --cfg=all --nope --a.b=1 -x -i -p
""")


@sweep(800, st.lists(st.sampled_from([*ARGUMENTS, "--a b", ""]), max_size=4))
def test_the_command_line_splits_as_in_argparse(texts):
    line = read_command_line([Word(text, Position("f", 1, 1)) for text in texts])
    errors = [error for error in errors_in(line.diagnostics) if "exclude each other" not in error.message]
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            real = get_args_parser().parse_args(texts)
    except SystemExit:
        assert errors
        return
    assert not errors
    assert [word.text for word in line.overrides] == real.overrides
    assert ("--multirun" in line.flags) == real.multirun
    for name in ("config-name", "config-path", "config-dir", "cfg"):
        flag = line.flags.get(f"--{name}")
        assert (flag and flag.value) == getattr(real, name.replace("-", "_"))
