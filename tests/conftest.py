import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from verlc.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def verlc(tmp_path, monkeypatch):
    """Runs the command line in an empty folder. The result has `exit_code`, `stdout` and `stderr`."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
