from contextlib import closing

import pytest

from tests.runtime.cluster.island import Island


@pytest.fixture
def island(workspace):
    with closing(Island()) as island:
        yield island
