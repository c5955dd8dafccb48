"""The extractor on small trees that show one construct each."""

import json
import textwrap

import pytest
from click.testing import CliRunner

from verlc.errors import InputError
from verlc.profiles.extract import digest, extract_facts
from verlc.profiles.extract.__main__ import command

VERL = {
    "__init__.py": "raise SystemExit('imported')",
    "trainer/config/ppo_trainer.yaml": "defaults: [_self_]\nactor: {_target_: verl.parts.Actor, lr: 1e-6}",
    "trainer/config/engine/dp.yaml": "# @package _global_\r\nengine: dp\r\n",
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


def tree(folder, files):
    for name, text in files.items():
        path = folder / "verl" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).encode())
    return folder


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


def test_a_broken_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot parse .*actor\.py"):
        extract_facts(tree(tmp_path, {**VERL, "parts/actor.py": "class :"}))


def test_the_command_writes_facts_or_says_why_not(tmp_path):
    words = [str(tmp_path), str(tmp_path / "out"), "--repository", "here", "--commit", "abc"]
    refused = CliRunner().invoke(command, words)
    assert refused.exit_code == 2
    assert "contains the `verl` package" in refused.stderr
    tree(tmp_path, EASYR1)
    printed = CliRunner().invoke(command, words).stdout.strip()
    identity = json.loads((tmp_path / "out/identity.json").read_text())
    assert identity == {"repository": "here", "commit": "abc", "digest": printed}
