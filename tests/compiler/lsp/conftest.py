import itertools

import pytest

from tests.compiler.lsp.client import Editor

_numbers = itertools.count()


@pytest.fixture(scope="package")
def _running(tmp_path_factory, private_cache):
    editor = Editor(tmp_path_factory.mktemp("workspace"))
    yield editor
    assert editor.quit() == (0, "")


@pytest.fixture
def editor(_running):
    """The one server, with a fresh repository in its workspace as `folder`."""
    _running.folder = _running.root / f"project-{next(_numbers)}"
    (_running.folder / ".git").mkdir(parents=True)
    yield _running
    for name in list(_running.texts):
        _running.close(name)
    messages, _running.messages[:] = list(_running.messages), []
    assert messages == []
