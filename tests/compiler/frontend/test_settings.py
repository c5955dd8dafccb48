from pathlib import Path

import pytest

from verlc.frontend.settings import Settings


@pytest.mark.parametrize(
    ("remote", "local"),
    [("/work/lab/a.yaml", "/home/lab/a.yaml"), ("/work/lab/data/x", "/data/x"), ("/work/lab2/x", None), ("x", None)],
)
def test_the_longest_prefix_maps_a_cluster_path(remote, local):
    settings = Settings(Path("/home/lab/verlc.toml"), paths={"/work/lab/": ".", "/work/lab/data": "/data"})
    assert settings.local_path(remote) == (local and Path(local))


def test_a_harmless_key_is_named_whole_or_by_its_section():
    settings = Settings(harmless_keys=["+trainer.note", "mine", "*.wandb_*"])
    keys = ["trainer.note", "mine.a.b", "trainer.wandb_team", "trainer.notes", "miner.a"]
    assert list(map(settings.is_harmless, keys)) == [True, True, True, False, False]
