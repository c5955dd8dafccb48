"""The merged tables that a checkout keeps between runs."""

import pytest

from verlc.core.files import read_bundled
from verlc.upstream.profiles import merged


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the table, and whether its files were parsed."""
    monkeypatch.setattr(merged, "bundled", lambda _: tmp_path)
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults/a.toml").write_text("a = 1")

    def files():
        return merged.toml_files(tmp_path / "faults")

    def run():
        parsed = []

        def merge():
            parsed.extend(files())
            return {key: value for file in parsed for key, value in read_bundled(file).items()}

        return merged.read_merged(tmp_path / "faults.toml", files, merge), bool(parsed)

    return run


def test_files_are_parsed_again_only_after_a_change(read, tmp_path):
    assert [read(), read()] == [({"a": 1}, True), ({"a": 1}, False)]
    (tmp_path / "faults/a.toml").write_text("a = 22")
    assert read() == ({"a": 22}, True)
    (tmp_path / "faults/b.toml").write_text("b = 3")
    assert read() == ({"a": 22, "b": 3}, True)
    (tmp_path / "faults/a.toml").unlink()
    assert read() == ({"b": 3}, True)


def test_a_damaged_or_unwritable_copy_is_harmless(read, tmp_path):
    read()
    (kept,) = (tmp_path / "__pycache__").iterdir()
    kept.write_text(kept.read_text()[:-3])
    assert read() == ({"a": 1}, True)
    kept.unlink()
    kept.parent.rmdir()
    kept.parent.write_text("a file, where a folder is needed")
    assert read() == ({"a": 1}, True)
