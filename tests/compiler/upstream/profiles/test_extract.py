"""The extractor on small trees that show one construct each."""

import json

import pytest

from tests.compiler.upstream.profiles.trees import tree
from verlc.core.errors import InputError
from verlc.upstream.extract.facts import digest, extract

VERL = {
    "__init__.py": "raise SystemExit('imported')",
    "trainer/config/ppo_trainer.yaml": "defaults: [_self_]\nactor: {_target_: verl.parts.Actor, lr: 1e-6}",
    "trainer/config/engine/dp.yaml": "# @package first\r\n# @package _global_\r\nengine: dp\r\n",
    "trainer/config/_generated_ppo_trainer.yaml": "stale: true",
    "parts/__init__.py": "from .actor import *",
    "parts/base.py": """
        @dataclass
        class Base:
            name: str = MISSING
            size: int = 1
            cache: ClassVar[dict] = {}
        """,
    "parts/actor.py": """
        from . import base
        __all__ = ["Actor"]
        WIDTH = 4 * 1024

        @dataclass
        class Optim:
            kind: Literal["adam", "sgd"] = "adam"

        @dataclasses.dataclass(frozen=True)
        class Actor(base.Base):
            "Prose that must not be kept."
            size: int = WIDTH
            optim: Optional[Optim] = field(default_factory=Optim)
            tags: list[str] = field(default_factory=lambda: ["a"])
            steps: int = field(default=-1, init=False)
            home: str = os.getenv("HOME")
            mode: str = "x"

            def __post_init__(self):
                modes = ["x", "y"]
                if self.mode not in modes:
                    raise ValueError("Prose again.")
        """,
    "algos.py": """
        class Estimator(str, Enum):
            GAE = "gae"

        def register_estimator(name): ...

        @register_estimator(Estimator.GAE)
        def gae(): ...
        """,
    "more.py": """
        from verl.algos import register_estimator as register

        @register("mine")
        def mine(): ...
        """,
}
EASYR1 = {
    "trainer/main.py": "from .config import Root\ndef main():\n    OmegaConf.structured(Root())",
    "trainer/config.py": """
        @dataclass
        class Data:
            betas: tuple[float, float] = (0.9, 0.99)

        @dataclass
        class Root:
            data: Data = field(default_factory=Data)

        @dataclass
        class Unrelated: ...
        """,
}


def extract_facts(source):
    return extract(source).facts


def test_documents_keep_their_header_and_omegaconf_scalars(tmp_path):
    configs = extract_facts(tree(tmp_path, VERL))["configs"]
    assert list(configs) == ["engine/dp", "ppo_trainer"]
    assert configs["engine/dp"] == {"package": "_global_", "document": {"engine": "dp"}}
    assert configs["ppo_trainer"]["document"]["actor"]["lr"] == 1e-6


def test_fields_are_inherited_in_order(tmp_path):
    facts = extract_facts(tree(tmp_path, VERL))
    actor = facts["dataclasses"]["classes"]["verl.parts.actor.Actor"]
    optim = "verl.parts.actor.Optim"
    assert actor["bases"] == ["verl.parts.base.Base"]
    assert list(actor["fields"].items()) == [
        ("name", {"type": "str", "default": "???"}),
        ("size", {"type": "int", "default": 4096}),
        ("optim", {"type": "Optional[Optim]", "class": optim, "factory": optim}),
        ("tags", {"type": "list[str]", "default": ["a"]}),
        ("steps", {"type": "int", "default": -1, "init": False}),
        ("home", {"type": "str", "expression": "os.getenv('HOME')"}),
        ("mode", {"type": "str", "default": "x"}),
    ]
    assert "Prose" not in json.dumps(facts)


def test_aliases_respect_all(tmp_path):
    aliases = extract_facts(tree(tmp_path, VERL))["dataclasses"]["aliases"]
    assert aliases["verl.parts.Actor"] == "verl.parts.actor.Actor"
    assert "verl.parts.Optim" not in aliases


def test_choices_are_filed_under_their_definition(tmp_path):
    choices = extract_facts(tree(tmp_path, VERL))["choices"]
    assert choices["verl.algos.register_estimator"] == {"file": "verl/algos.py", "values": ["gae", "mine"]}
    assert choices["verl.parts.actor.Actor.mode"]["values"] == ["x", "y"]
    assert choices["verl.parts.actor.Optim.kind"]["values"] == ["adam", "sgd"]


def test_easyr1_starts_from_the_class_in_its_entry_point(tmp_path):
    facts = extract_facts(tree(tmp_path, EASYR1))["dataclasses"]
    assert facts["root"] == "verl.trainer.config.Root"
    assert list(facts["classes"]) == ["verl.trainer.config.Data", "verl.trainer.config.Root"]
    assert facts["classes"]["verl.trainer.config.Data"]["fields"]["betas"]["default"] == [0.9, 0.99]


def test_the_digest_follows_facts_and_not_comments(tmp_path):
    def digest_with(name, config):
        return digest(extract_facts(tree(tmp_path / name, {**EASYR1, "trainer/config.py": config})))

    config = EASYR1["trainer/config.py"]
    assert digest_with("a", config) == digest_with("b", config + "# note")
    assert digest_with("a", config) != digest_with("c", config.replace("0.99", "0.95"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("parts/actor.py", "class :", "is not valid Python at line 1"),
        ("parts/base.py", "from other import X\n@dataclass\nclass Base(X): ...", "derives `Base` from `X`"),
        ("trainer/config/engine/dp.yaml", "a: 1\nb: [", "is not valid YAML at line 2"),
        ("trainer/config/engine/dp.yaml", "a: \0", "cannot be read"),
        ("trainer/config/ppo_trainer.yaml", "[a]", "holds no map of keys"),
    ],
)
def test_what_cannot_be_read_is_noted(tmp_path, name, text, cause):
    assert extract(tree(tmp_path, VERL)).unread == {}
    ((file, why),) = extract(tree(tmp_path, {name: text})).unread.items()
    assert file == f"verl/{name}"
    assert cause in why


def test_a_package_that_is_neither_system_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither verl's trainer YAML nor EasyR1's"):
        extract(tree(tmp_path, {"trainer/other.py": ""}))


@pytest.mark.parametrize(
    ("imports", "annotation"),
    [
        ("import verl.more as m", "m.Part"),
        ("import verl.more", "verl.more.Part"),
        ("from ..more import Part", "Optional['Part']"),
        ("from ..more import Part as P\nAlias = P", "Alias"),
        ("try:\n  from verl.more import *\nexcept ImportError:\n  pass", "Part"),
    ],
)
def test_a_class_is_found_however_it_is_imported(tmp_path, imports, annotation):
    config = f"{imports}\n@dataclass\nclass Root:\n  part: {annotation} = None"
    files = {**EASYR1, "trainer/config.py": config, "more.py": "@dataclass\nclass Part:\n  size: int = 1"}
    classes = extract_facts(tree(tmp_path, files))["dataclasses"]["classes"]
    assert classes["verl.trainer.config.Root"]["fields"]["part"]["class"] == "verl.more.Part"


def test_entries_bring_their_configs_and_classes(tmp_path):
    recipe = {
        "../recipe/mine/main.py": "@hydra.main(config_path='config', config_name='mine.yaml')\ndef main(): ...",
        "../recipe/mine/stock.py": "@hydra.main('../../verl/trainer/config', 'ppo_trainer')\ndef main(): ...",
        "../recipe/mine/config/mine.yaml": "part: {_target_: recipe.mine.parts.Part}",
        "../recipe/mine/parts.py": "@dataclass\nclass Part:\n  size: int = 1",
    }
    facts = extract_facts(tree(tmp_path, {**VERL, **recipe}))
    assert facts["entries"] == {
        "recipe.mine.main": {"config_folder": "recipe/mine/config", "config_name": "mine"},
        "recipe.mine.stock": {"config_folder": "verl/trainer/config", "config_name": "ppo_trainer"},
    }
    assert {folder: list(files) for folder, files in facts["entry_configs"].items()} == {"recipe/mine/config": ["mine"]}
    assert "recipe.mine.parts.Part" in facts["dataclasses"]["classes"]
    assert {"recipe", "recipe.mine", "verl.parts", "verl.parts.actor"} <= set(facts["modules"])


@pytest.mark.parametrize(
    ("ending", "names"), [("else:\n    raise ValueError", "abc"), ("raise ValueError", "abc"), ("return 0", "")]
)
def test_a_chain_of_ifs_is_a_closed_set_only_if_it_raises(tmp_path, ending, names):
    code = f"def loss(mode):\n  if mode == 'a':\n    return 1\n  elif mode in ('b', 'c'):\n    return 2\n  {ending}"
    choices = extract_facts(tree(tmp_path, {**VERL, "core_algos.py": code}))["choices"]
    assert choices.get("verl.core_algos.loss.mode", {"values": []})["values"] == list(names)


def test_a_syntax_digest_follows_code_alone(tmp_path):
    def digest_of(code):
        return extract(tree(tmp_path, {**EASYR1, "a.py": code})).syntax_of("verl/a.py")

    plain = digest_of("def f(x):\n  assert x > 1, f'{x:>{x}} is low'")
    assert plain == digest_of('def f( x ):\r\n    "Doc."\r\n    assert (x > 1), f"{x:>{x}} is low"  # note')
    assert plain != digest_of("def f(x):\n  assert x >= 1, f'{x:>{x}} is low'")
    assert plain != digest_of("def f(x):\n  assert x > 2, f'{x:>{x}} is low'")


def test_a_link_to_a_folder_above_is_not_followed_for_ever(tmp_path):
    modules = extract_facts(tree(tmp_path, VERL))["modules"]
    (tmp_path / "verl/parts/loop").symlink_to(tmp_path / "verl")
    assert extract_facts(tmp_path)["modules"] == modules
