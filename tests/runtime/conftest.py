import logging
import sys

import pytest

from tests.runtime.tiny import save_tiny
from tests.runtime.upstream import load_verl
from tests.runtime.workspace import Workspace


@pytest.fixture(scope="session")
def verl(verl_source):
    return load_verl(verl_source)


@pytest.fixture(scope="module")
def installed_verl(verl_source):
    """`import verl` works, for the tests of one file."""
    handlers = list(logging.root.handlers)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(verl_source)
        yield verl_source
    logging.root.handlers[:] = handlers
    for name in [name for name in sys.modules if name.partition(".")[0] == "verl"]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture
def workspace(tmp_path, model_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, model_folder)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, model_folder):
    """Two iterations of three prompts with three samples each, in four updates. Copy it before changing it."""
    return Workspace(tmp_path_factory.mktemp("finished"), model_folder).train("kl.in_loss={coef: 0.1, estimator: k3}")
