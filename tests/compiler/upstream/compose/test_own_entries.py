"""A project's own entry modules: verlc reads each, and Python runs it under real Hydra or OmegaConf."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.compiler.upstream.compose.launching import REFUSED, launch_of, launched, typed, write
from verlc.core.unknown import is_unknown
from verlc.upstream.compose.entries import system_of
from verlc.upstream.profiles import load_profile

RELEASE = "verl-0.5.0"
HEAD = """\
import json, os, runpy, sys
import os.path as osp
from pathlib import Path
import hydra
from omegaconf import OmegaConf
"""
SHOW = "print(json.dumps(OmegaConf.to_container(config, resolve=True)))"
RUN = '\nif __name__ == "__main__":\n    main()\n'
PROJECT = {
    "lab/__init__.py": "",
    "lab/paths.py": "from pathlib import Path\nCONFIGS = Path(__file__).parent / 'conf'",
    "lab/conf/__init__.py": "",
    "lab/conf/job.yaml": "defaults: [{tools: few}, _self_]\nsize: 1\ncopy: ${size}",
    "lab/conf/big.yaml": "defaults: [job, _self_]\nsize: 9",
    "lab/conf/tools/few.yaml": "count: 2",
    "lab/conf/tools/many.yaml": "count: 20",
    "lab/conf/shared.yaml": "defaults: [base]\nhydra: {searchpath: ['pkg://lab.extra', 'file://more']}",
    "lab/conf/ppo.yaml": "defaults: [ppo_trainer, _self_]\nhydra: {searchpath: ['pkg://verl.trainer.config']}\nsize: 1",
    "lab/extra/__init__.py": "",
    "lab/extra/base.yaml": "defaults: [last]\nsize: 3",
    "more/last.yaml": "end: true",
}


def app(arguments, decorator="hydra.main"):
    return f"@{decorator}({arguments}, version_base=None)\ndef main(config):\n    {SHOW}\n"


PLAIN = app("config_path='conf', config_name='job'")


def project(folder, source, **others):
    files = {f"lab/{name}.py": HEAD + text for name, text in {"train": source, **others}.items()}
    return write(folder, {**PROJECT, **files})


def really(folder, module, words):
    command = [sys.executable, *([module] if module.endswith(".py") else ["-m", module]), *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, env={**os.environ, "PYTHONPATH": str(folder)})
    return REFUSED if done.returncode else typed(json.loads(done.stdout))


def agrees(folder, *words, module="lab.train", profile=RELEASE):
    outcome = launched(profile, module, *words, directory=folder)
    assert outcome.verdict == really(folder, module, words)
    return outcome


def composing(starter):
    return f"def main():\n    with {starter}:\n        config = hydra.compose('job', sys.argv[1:])\n    {SHOW}\n"


@pytest.mark.parametrize(
    "source",
    [
        PLAIN,
        "NAME = 'jo' + 'b'\nHERE = osp.dirname(osp.abspath(__file__))\n" + app("os.path.join(HERE, 'conf'), NAME"),
        app("str(Path(__file__).resolve().parents[1] / 'lab' / 'conf'), 'job.yaml'"),
        "from lab.paths import CONFIGS\nfrom hydra import main as entry\n" + app("f'{CONFIGS}', 'job'", "entry"),
        "from .core import main",
        "from lab import core\ndef main():\n    sys.exit(core.main())",
        f"def work(config):\n    {SHOW}\nmain = hydra.main('conf', 'job', None)(work)",
        "from lab.deep.work import work\ndef main():\n    hydra.main('../conf', 'job', None)(work)()",
        "def main():\n    runpy.run_module('lab.core', run_name='__main__', alter_sys=True)",
        composing("hydra.initialize(config_path='conf', version_base=None)"),
        composing("hydra.initialize_config_module('lab.conf', version_base=None)"),
    ],
)
def test_each_form_of_entry_is_followed(tmp_path, source):
    work = {"deep/__init__": "", "deep/work": f"def work(config):\n    {SHOW}"}
    folder = project(tmp_path, source + RUN, core=PLAIN + RUN, **work)
    outcome = agrees(folder, "size=4", "tools=many")
    assert (outcome.config.values["copy"], outcome.config.role) == (4, "other")


@pytest.mark.parametrize(
    ("words", "accepted"),
    [
        ("-cn big", True),
        ("-cn shared size=5", True),
        ("--config-path=../more --config-name=last", True),
        ("--config-dir=more --config-name=last", True),
        ("--config-path=more --config-name=last", False),
        ("-cn absent", False),
        ("sise=1", False),
        ("tools=none", False),
    ],
)
def test_flags_and_search_paths(tmp_path, words, accepted):
    assert (agrees(project(tmp_path, PLAIN + RUN), *words.split()).verdict != REFUSED) == accepted


@pytest.mark.parametrize("module", ["lab", "lab/train.py"])
def test_a_package_and_a_file_can_be_launched(tmp_path, module):
    folder = project(tmp_path, PLAIN + RUN, __main__="from .train import main\nmain()")
    assert agrees(folder, "size=2", module=module).codes == []


def test_a_module_is_found_under_a_root(tmp_path):
    folder = project(tmp_path, PLAIN + RUN)
    assert launched(RELEASE, "lab.train", "-cn", "shared", directory="/no/cluster", sys_path=[folder]).codes == []


def test_a_config_on_top_of_the_trainers(tmp_path, verl_release):
    folder = project(tmp_path, "class Trainer: pass\n" + app("'conf', 'ppo'") + RUN)
    without_verl = launched(RELEASE, "lab.train", "size=2", "data.shuffle=false", directory=folder)
    # Stands in for the installed package, whose own `__init__` needs torch.
    shutil.copytree(verl_release("0.5.0") / "verl/trainer/config", folder / "verl/trainer/config")
    write(folder, {f"verl/{package}__init__.py": "" for package in ("", "trainer/", "trainer/config/")})
    assert without_verl.verdict == really(folder, "lab.train", ["size=2", "data.shuffle=false"]) != REFUSED
    assert without_verl.config.role == "derived"


@pytest.mark.parametrize(
    "source",
    [
        "from verl.trainer.main_ppo import main",
        "import verl.trainer.main_ppo as ppo\nmain = ppo.main",
        "import verl\nclass Trainer: pass\n" + app("osp.join(verl.__path__[0], 'trainer/config'), 'ppo_trainer'"),
    ],
)
def test_verls_own_main_or_config_behind_another_module(tmp_path, source):
    outcome = launched(RELEASE, "lab.train", "trainer.nnode=2", directory=project(tmp_path, source + RUN))
    assert (outcome.only.help, outcome.config.role) == ("did you mean `trainer.nnodes`?", "derived")


def test_a_resolver_of_the_package_gives_an_unknown(tmp_path):
    folder = project(tmp_path, PLAIN + RUN, __init__="OmegaConf.register_new_resolver('twice', lambda x: 2 * x)")
    assert really(folder, "lab.train", ["size=${twice:2}"])["copy"] == "4"
    assert is_unknown(launched(RELEASE, "lab.train", "size=${twice:2}", directory=folder).config.values["copy"])
    assert agrees(folder, "size=${thrice:2}").codes == ["interpolation-resolver"]


@pytest.mark.parametrize("where", ["train", "__init__"])
def test_a_stored_config_is_unseen(tmp_path, where):
    store = "from hydra.core.config_store import ConfigStore\nConfigStore.instance().store('all', {'n': 1}, 'tools')\n"
    folder = (
        project(tmp_path, store + PLAIN + RUN) if where == "train" else project(tmp_path, PLAIN + RUN, __init__=store)
    )
    assert really(folder, "lab.train", ["tools=all", "tools.n=2"])["tools.n"] == "2"
    assert launched(RELEASE, "lab.train", "tools=all", "tools.n=2", directory=folder).codes == ["config-unseen"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def (", "cannot parse at line 6"),
        ("x = " + "(" * 500, "cannot parse"),
        (app("'conf', os.environ['JOB']") + RUN, "as it runs"),
        ("A = B\nB = A\n" + app("A, 'job'") + RUN, "as it runs"),
        ("from lab.train import A\n" + app("A, 'job'") + RUN, "as it runs"),
        (PLAIN + "sys.argv.append('-cn=big')" + RUN, "changes `sys.argv`"),
        (
            f"if sys.platform:\n    from lab.core import main\nelse:\n    from verl.trainer.main_ppo import main{RUN}",
            "several",
        ),
        ("def main():\n    main()" + RUN, "cannot follow"),
        ("from verl.trainer.main_mine import main" + RUN, "neither in this project"),
    ],
)
def test_a_module_beyond_reading_is_one_warning(tmp_path, source, cause):
    folder, words = project(tmp_path, source, core=PLAIN), ["--model", "a(", "--fast", "--n=1", "my.key=1"]
    outcome = launched(RELEASE, "lab.train", *words, directory=folder)
    assert (outcome.only.code, outcome.config) == ("unchecked-module", None)
    assert cause in outcome.only.message
    assert launched(RELEASE, "lab.train", "a.b=[", directory=folder).codes == ["unchecked-module", "override-syntax"]


def test_reading_runs_nothing(tmp_path):
    folder = project(tmp_path, f"Path({str(tmp_path / 'ran')!r}).touch()\n" + PLAIN + RUN)
    assert launched(RELEASE, "lab.train", directory=folder).codes == []
    assert not (tmp_path / "ran").exists()


STRUCTURED = f"""
from dataclasses import dataclass, field
from verl.trainer.config import DataConfig, PPOConfig

@dataclass
class MyData(DataConfig):
    crop: int = 4

@dataclass
class Mine(PPOConfig):
    data: DataConfig = field(default_factory=MyData)
    bonus: float = 0.5

class Runner: pass

def main():
    words = OmegaConf.from_cli()
    config = OmegaConf.merge(OmegaConf.structured(Mine()), words)
    {SHOW}
{RUN}"""
SMALL_EASYR1 = """
from dataclasses import dataclass, field

@dataclass
class DataConfig:
    seed: int = 1

@dataclass
class PPOConfig:
    data: DataConfig = field(default_factory=DataConfig)
"""


@pytest.mark.parametrize("words", ["bonus=1 data.crop='7' data.seed=2", "data.crop=x", "data.crops=1"])
def test_an_easyr1_entry_with_its_own_dataclass(tmp_path, words):
    folder = project(tmp_path, STRUCTURED)
    outcome = launched("easyr1-b44b311", "lab.train", *words.split(), directory=folder)
    wanted = really(write(folder, {"verl/trainer/config.py": SMALL_EASYR1}), "lab.train", words.split())
    assert outcome.verdict == wanted if wanted == REFUSED else wanted.items() < outcome.verdict.items()
    assert (outcome.config.role, outcome.config.values["worker.rollout.prompt_length"]) == ("derived", 512)


@pytest.mark.parametrize("bases", ["(PPOConfig, Extra)", "(Mine)"])
def test_a_dataclass_with_a_base_out_of_sight_is_unchecked(tmp_path, bases):
    folder = project(tmp_path, "from elsewhere import Extra\n" + STRUCTURED.replace("(PPOConfig)", bases))
    assert launched("easyr1-b44b311", "lab.train", "extra=1", directory=folder).codes == ["unchecked-module"]


@pytest.mark.parametrize(
    ("module", "words", "system"),
    [
        ("verl.trainer.main_ppo", "", "verl"),
        ("verl.trainer.main", "", "easyr1"),
        ("verl.trainer.fsdp_sft_trainer", "data.x=1", "verl"),
        ("verl.model_merger", "merge --backend fsdp", None),
        ("recipe.dapo.main_dapo", "data.x=1", "verl"),
        ("lab.train", "size=1", "verl"),
        ("lab/wrapper.py", "config=a.yaml", "easyr1"),
        ("lab.structured", "", "easyr1"),
        ("lab.other_app", "size=1", None),
        ("lab.prepare", "--out x", None),
        ("absent", "+actor_rollout_ref.rollout.n=2", "verl"),
        ("absent.py", "worker.rollout.n=2", "easyr1"),
        ("absent", "trainer.max_epochs=2", None),
    ],
)
def test_the_system_of_a_launch(tmp_path, module, words, system):
    others = {"structured": STRUCTURED, "other_app": PLAIN + RUN, "wrapper": "from verl.trainer.main import main" + RUN}
    folder = write(project(tmp_path, app("'conf', 'ppo'") + RUN, **others), {"lab/prepare.py": "import verl.utils"})
    assert system_of(launch_of(load_profile(RELEASE), words.split(), module=module, directory=folder)) == system
