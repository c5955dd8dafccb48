import pytest

import verlc
from tests.compiler.cli.jobs import VERL_WORDS
from verlc import VerlcError, check_arguments


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_public_names():
    assert verlc.__all__ == ["Diagnostic", "VerlcError", "__version__", "check_arguments"]


@pytest.mark.parametrize("start", [[], ["/env/bin/python3", "-u", "-m", "verl.trainer.main_ppo"]])
def test_a_fault_names_its_argument(start):
    assert check_arguments([*start, *VERL_WORDS]) == []
    (found,) = check_arguments([*start, *VERL_WORDS, "trainer.nnode=2"])
    assert (found.code, found.severity, found.line, found.keys[0]) == ("unknown-key", "error", 5, "trainer.nnode")
    assert "trainer.nnodes" in str(found)


def test_the_module_and_the_profile_count():
    assert check_arguments(["optim.lr=1e-5"], module="verl.trainer.sft_trainer") == []
    assert check_arguments(["optim.lr=1e-5"])[0].code == "unknown-key"
    assert check_arguments([*VERL_WORDS, "trainer.use_v1=True"], profile="verl-0.5.0")[0].severity == "error"


def test_one_string_is_refused():
    with pytest.raises(VerlcError, match="list of words"):
        check_arguments("data.seed=1 trainer.nnodes=2")
