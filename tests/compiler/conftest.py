import pytest

from tests.compiler.upstream.lower.jobs import write_inputs


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """A working directory with the data and the reward files that the base jobs name."""
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    return tmp_path
