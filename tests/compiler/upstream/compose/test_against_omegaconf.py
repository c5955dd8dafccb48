"""Random trees, overrides and interpolations, through verlc and through the real libraries."""

import dataclasses
import os
import typing
import warnings
from unittest import mock

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.compiler.sweeps import sweep
from tests.compiler.upstream.compose.launching import REFUSED, Outcome, each_word, easyr1, launch_of, typed
from verlc.frontend.launch import Analysis
from verlc.frontend.omegaconf.tree import copied
from verlc.frontend.overrides import format_value
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.compose.words import parse_words
from verlc.upstream.profiles import load_profile
from verlc.upstream.verl.compose.apply import apply_override
from verlc.upstream.verl.compose.engines import Stock

VERL = load_profile("verl-0.9.0")
PARSER = OverridesParser.create()
VARIABLES = {"VERLC_SET": "7", "VERLC_LIST": "[1, a, ${n}]"}

KEYS = st.sampled_from(
    each_word("""
    n s z q m m.x m.y m.e m.sub m.sub.x l l.0 l.1.x l.5 l.x r r.x r.new new new.x
""")
)
TARGETS = KEYS | st.sampled_from([".x", ".n", "..n", "...n", "l[0]", "m[x]", "${s}", "m.${s}", " n "])
DEFAULTS = st.sampled_from(["1", "null", "[]", "{}", "''", "a b", "[1, ${n}]", "'x${n}'", "{k: 1}", "${m}", "???"])
INTERPOLATIONS = st.one_of(
    TARGETS.map("${{{}}}".format),
    TARGETS.map("${{oc.select:{}}}".format),
    st.tuples(KEYS, DEFAULTS).map(lambda pair: "${{oc.select:{},{}}}".format(*pair)),
    st.tuples(KEYS, KEYS).map(lambda pair: "${{oc.select:{}, ${{{}}}}}".format(*pair)),
    st.sampled_from(
        [
            *(
                "${oc.env:VERLC_SET}",
                "${oc.env:VERLC_UNSET}",
                "${oc.env:VERLC_UNSET,1.0}",
                "${oc.env:VERLC_UNSET,null}",
            ),
            *("${oc.decode:${oc.env:VERLC_SET}}", "${oc.decode:${oc.env:VERLC_LIST}}", "${oc.decode:3}"),
            *("${oc.dict.keys:m}", "${oc.dict.values:m.sub}", "${oc.create:{k: 1}}", "${oc.deprecated:n}"),
            *("${nope:1}", "${oc.select:}", "${", "${}", r"\${n}", r"\\${n}", "${n.}", "$${n}"),
        ]
    ),
)
SCALARS = st.sampled_from([1, 2.5, True, None, "x", "???", ""])
STRINGS = INTERPOLATIONS | st.tuples(INTERPOLATIONS, st.sampled_from(["/", "_\\", " }"])).map("".join)
VALUES = st.recursive(
    SCALARS | STRINGS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "y", "sub", "new"]), inner),
    max_leaves=3,
)
TREE = {
    "n": 3,
    "s": "x",
    "z": None,
    "q": "???",
    "m": {"x": 1, "y": "${.x}", "e": {}, "sub": {"x": [1]}},
    "l": [1, {"x": 2}],
    "r": "${m.sub}",
}
WORDS = st.one_of(
    st.tuples(st.sampled_from(["", "", "+", "++"]), KEYS, VALUES.map(format_value)).map(lambda w: "{}{}={}".format(*w)),
    st.tuples(KEYS, st.sampled_from(["", "=1", "=3", "=null", "={x:[1]}"])).map(lambda w: "~{}{}".format(*w)),
)


def by_real_libraries(build):
    try:
        with warnings.catch_warnings(), mock.patch.dict(os.environ, VARIABLES):
            warnings.simplefilter("ignore")
            return typed(build())
    except Exception:
        return REFUSED


def by_hydra(tree, words):
    def build():
        config = OmegaConf.create(tree, flags={"struct": True})
        ConfigLoaderImpl._apply_overrides_to_config(PARSER.parse_overrides(words), config)
        return OmegaConf.to_container(config, resolve=True)

    return by_real_libraries(build)


def by_verlc(tree, words):
    state = ComposeState(launch_of(VERL, words, variables=VARIABLES), VERL, Analysis())
    state.tree.update(copied(tree))
    for parsed in parse_words(state, state.launch.words):
        apply_override(state, parsed, Stock(VERL, ()))
    return Outcome(state.finish(state.resolve()), state.analysis).verdict


@sweep(500, st.lists(WORDS, min_size=1, max_size=3))
def test_overrides_apply_as_in_hydra(words):
    assert by_verlc(TREE, words) == by_hydra(TREE, words)


@sweep(300, STRINGS, STRINGS | SCALARS)
def test_interpolations_resolve_as_in_omegaconf(inner, outer):
    tree = {**TREE, "m": {**TREE["m"], "y": inner}, "new": outer}
    assert by_verlc(tree, []) == by_hydra(tree, [])


@pytest.fixture(scope="module")
def easyr1_root():
    """EasyR1's root dataclass, rebuilt from the profile's facts."""
    facts = load_profile("easyr1-b44b311").facts("dataclasses")

    def rebuild(name):
        fields = []
        for field_name, field in facts["classes"][name]["fields"].items():
            # The annotations come from the bundled profile, and name only builtins and typing.
            kind = rebuild(field["class"]) if "class" in field else eval(field["type"], dict(vars(typing)))
            factory = kind if "class" in field else lambda default=field["default"]: copied(default)
            fields.append((field_name, kind, dataclasses.field(default_factory=factory, init=field.get("init", True))))
        return dataclasses.make_dataclass(name.rpartition(".")[2], fields)

    return rebuild(facts["root"])


FIELDS = st.sampled_from(
    each_word("""
    worker.rollout.n trainer.max_steps worker.actor.optim.lr data.shuffle data.prompt_key trainer.ray_timeline
    trainer.logger trainer.logger.0 trainer.logger[1] worker.actor.optim.betas worker.rollout.val_override_config
    worker.rollout.val_override_config.n worker.reward.reward_function_kwargs
    worker.reward.reward_function_kwargs.a.b worker.actor.offload worker.ref.offload
    worker.ref.offload.offload_params worker.actor.optim.training_steps trainer.nope worker.rollout.n.x
    +trainer.max_steps
""")
)
YAML_VALUES = st.sampled_from(
    [
        *each_word("""
    1 0 -3 1.0 1e-3 1_000 0x10 010 1:30 '3' '1.5' yes Off y 'no' null ~ ??? abc .inf 2025-01-02 [] [a,b] [1,2.5]
    [null] [[1]] [???] {} {1:2} [a *a a#b ${worker.rollout.n} ${data.prompt_key} ${trainer.max_steps}
    ${data.shuffle} ${trainer.logger} ${worker.actor.offload} ${worker.actor.optim.lr} x${.seed} ${nope}
    ${oc.env:VERLC_SET} ['${data.seed}'] ${now:%Y} ${
"""),
        *("", "a: b", "{n: 2}", "{1: 2}", "{a: {c: 1}}", "{offload_params: 1}", "a #b", "' 4 '"),
    ]
)
DOTLIST_WORDS = st.tuples(FIELDS, YAML_VALUES).map("=".join) | FIELDS
POST_INIT = load_profile("easyr1-b44b311").release["post_init"]
POST_INIT_KEYS = {key for keys in POST_INIT.values() for key in keys} | {"worker.reward.reward_function_name"}


def before_post_init(verdict):
    return verdict if verdict == REFUSED else {key: verdict[key] for key in verdict.keys() - POST_INIT_KEYS}


@sweep(150, st.none() | st.tuples(FIELDS, YAML_VALUES), st.lists(DOTLIST_WORDS, min_size=1, max_size=2))
def test_the_easyr1_merge_is_omegaconfs(easyr1_root, tmp_path_factory, in_file, words):
    file = tmp_path_factory.getbasetemp() / "easyr1.yaml"
    names = in_file[0].split(".") if in_file else []
    lines = [f"{'  ' * depth}{name}:" for depth, name in enumerate(names)]
    file.write_text("\n".join(lines) + (f" {in_file[1]}" if in_file else ""))

    def build():
        defaults = OmegaConf.merge(OmegaConf.structured(easyr1_root()), OmegaConf.load(file))
        merged = OmegaConf.to_object(OmegaConf.merge(defaults, OmegaConf.from_dotlist(words)))
        return dataclasses.asdict(merged)

    found = easyr1(f"config={file}", *words, variables=VARIABLES).verdict
    assert before_post_init(found) == before_post_init(by_real_libraries(build))
