import os
import subprocess
import sys
from contextlib import closing
from importlib.metadata import requires

import pytest

from tests.runtime.cluster.island import Island


@pytest.fixture
def island(workspace):
    with closing(Island()) as island:
        yield island


@pytest.fixture
def torchvision(island, tmp_path_factory):
    """vLLM's vision models import it. The other tests run without it, as the `train` extra does."""
    pin = next(one for one in requires("vllm") if one.startswith("torchvision"))
    folder = tmp_path_factory.mktemp("torchvision")
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, pin], check=True)
    # The wheel's own operators need CUDA's libraries, and no model uses them.
    (folder / "torchvision/_meta_registrations.py").write_text("")
    island.environment["PYTHONPATH"] += f"{os.pathsep}{folder}"
