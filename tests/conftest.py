import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.compiler.tools.schemas.documents import run_verlc

VERL_WHEELS = {
    "0.4.1": "160a9fe5509f8d1c1ec98c00a18925128387b25c97420fb8e836f6e848cf20aa",
    "0.5.0": "7c1896d67eaa09cd01ef67b1d8e8c371e69b9d3c9995fbc574d5eb80bb3cc99e",
    "0.6.1": "a67dd50fb99b402db0c990d4c92710be9a728cb18607515daa0f1e8552e47983",
    "0.7.0": "676d40f12214df482ec2d2298dc1e8590966ce75a1ab8a5e5afaf26d31cb58fd",
    "0.7.1": "0f7fb1dd6a37d20f7d8795c65ed0d1b9797ffb9947f283bbefd758dced08e216",
    "0.8.0": "4e32830aae80771ee3b5f0d26a2b794d793f3bcece67aff07c2a7c62e948714f",
    "0.9.0": "6e9374db1e2ab346a0aafe9a202bee1b239a042def2f2ccd6db2a4cd04c6308b",
    "0.9.1": "db6e6f2a8d9d5808d9ec32d357a42319fdc6967df688ff9d9810050f49bfdd14",
}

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
        assert hashlib.sha256(wheel.read_bytes()).hexdigest() == VERL_WHEELS[version], f"delete {wheel} and try again"
        folder = tmp_path_factory.mktemp(f"verl-{version}-")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith("verl/")])
        return folder

    return unpacked


@pytest.fixture(scope="session")
def verl_source(verl_release):
    return verl_release("0.9.0")
