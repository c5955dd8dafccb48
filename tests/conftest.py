import hashlib
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from verlc.cli.main import main

VERL_WHEEL = "verl==0.9.0"
VERL_WHEEL_SHA256 = "6e9374db1e2ab346a0aafe9a202bee1b239a042def2f2ccd6db2a4cd04c6308b"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def verlc(tmp_path, monkeypatch):
    """Runs the command line in an empty folder. The result has `exit_code`, `stdout` and `stderr`."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="session")
def verl_source(request, tmp_path_factory):
    """The folder that holds `verl/` from upstream's wheel, which is unpacked and never installed."""
    cache = request.config.cache.mkdir("upstream") if hasattr(request.config, "cache") else tmp_path_factory.mktemp("w")
    if not any(cache.glob("verl-0.9.0-*.whl")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
        subprocess.run([*download, "--ignore-requires-python", "--dest", cache, VERL_WHEEL], check=True)
    (wheel,) = cache.glob("verl-0.9.0-*.whl")
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() == VERL_WHEEL_SHA256, f"delete {wheel} and try again"
    folder = tmp_path_factory.mktemp("verl-wheel")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith("verl/")])
    return folder
