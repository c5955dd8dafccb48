import pytest

from tests.compiler.upstream.profiles.trees import add_key
from tests.manual.project import TINY_MODEL, furnish, write
from tests.manual.reader import Reader


@pytest.fixture
def reader(tmp_path, request):
    return Reader(tmp_path, request.getfixturevalue)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.runtime.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp(TINY_MODEL.partition("/")[2]))


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, tiny_model):
    trainer, command = Reader(tmp_path_factory.mktemp("trained"), None), "verlc train recipe.yaml --run-id first"
    furnish(trainer.folder, trainer.home, command, lambda name: tiny_model)
    status, shown = trainer.shell.run(command)
    assert status == 0, shown
    return trainer.folder / "runs/first"


@pytest.fixture(scope="session")
def fork(tmp_path_factory, verl_source):
    """Only verl's configs and entry points, as reading all of it takes seconds each time."""
    folder = tmp_path_factory.mktemp("fork")
    for pattern in ("__init__.py", "trainer/main_ppo.py", "trainer/config/**/*.*", "workers/config/*.py"):
        files = (verl_source / "verl").glob(pattern)
        write(folder, {file.relative_to(verl_source): file.read_text(encoding="utf-8") for file in files})
    add_key(folder)
    return folder
