from contextlib import closing

import pytest

from cluster.island import Island
from training.conftest import model_folder, workspace  # noqa: F401


@pytest.fixture
def island(workspace):  # noqa: F811
    with closing(Island()) as island:
        yield island
