import hashlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import ROOT
from tests.compiler.tools.schemas.documents import run_verlc

RELEASES = json.loads((ROOT / "tests/releases.json").read_bytes())

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS") and not report.longrepr[2].endswith("needs a GPU"):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERLC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("NO_COLOR", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def verlc(tmp_path, monkeypatch):
    """Runs the command line in an empty folder. The result has `exit_code`, `stdout` and `stderr`.

    Whatever it prints for `--json` is held against the verb's schema.
    """
    monkeypatch.chdir(tmp_path)
    return run_verlc


@pytest.fixture(scope="session")
def verl_release(request, tmp_path_factory):
    """Gives the folder that holds `verl/` from a release's wheel, which is unpacked and never installed."""
    kept = getattr(request.config, "cache", None)
    wheels = kept.mkdir("upstream") if kept else tmp_path_factory.mktemp("wheels")

    @cache
    def unpacked(version):
        if not any(wheels.glob(f"verl-{version}-*.whl")):
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
            # Another test process may want the same wheel, and must never see half of it.
            with tempfile.TemporaryDirectory(dir=wheels) as own:
                subprocess.run([*download, "--ignore-requires-python", "--dest", own, f"verl=={version}"], check=True)
                (fetched,) = Path(own).iterdir()
                fetched.replace(wheels / fetched.name)
        (wheel,) = wheels.glob(f"verl-{version}-*.whl")
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        assert digest == RELEASES[f"verl-{version}"]["wheel"], f"delete {wheel} and try again"
        folder = tmp_path_factory.mktemp(f"verl-{version}-")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith("verl/")])
        return folder

    return unpacked


@pytest.fixture(scope="session")
def verl_source(verl_release):
    return verl_release("0.9.0")
