"""What a cluster does with a bundle, short of a GPU: bash runs its script, and verl's own modules take over."""

import importlib
import json
import os
import subprocess
import sys
import types
from contextlib import contextmanager

import pytest

from tests import ORACLE

# Their `__init__` imports Ray and the engines.
BARE = ("verl", "verl.utils", "verl.utils.dataset", "verl.trainer", "verl.trainer.ppo")
OF_ONE_BUNDLE = ("verl", "verlc_rewards", "_original_reward", "helpers")


def launched_words(bundle, scratch, **variables):
    """The words after the module, as a stub in the place of python3 receives them."""
    stub = scratch / "stubs/python3"
    stub.parent.mkdir(exist_ok=True)
    stub.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    stub.chmod(0o755)
    environment = {"PATH": f"{stub.parent}{os.pathsep}{os.environ['PATH']}", **variables}
    output = subprocess.check_output([bundle.absolute() / "run.sh"], env=environment, cwd="/", text=True)
    return output.split("\0")[2:-1]


def start_up_verdict(source, words):
    return json.loads(
        subprocess.check_output([sys.executable, "-B", ORACLE, source], input=json.dumps(words), text=True)
    )


@contextmanager
def verl_modules(source, scratch):
    """Yields `import_module`, for the release at `source`."""
    import datasets

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", scratch / "datasets")
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        for name in BARE:
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = [str(source.joinpath(*name.split(".")))]
        sys.modules["verl"].DataProto = object
        try:
            yield importlib.import_module
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] in OF_ONE_BUNDLE]:
                del sys.modules[name]


def composed(source, words):
    import hydra

    with hydra.initialize_config_dir(str(source / "verl/trainer/config"), version_base=None):
        return hydra.compose("ppo_trainer", [*words, "data.filter_overlong_prompts_workers=null"])
