"""Replication, sequence parallelism, reading shards and running out of memory, on four ranks."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("marker", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_ranks(island, marker):
    words = [Path(__file__).with_name("on_ranks.py"), "-m", marker, "--exitfirst", "--tb=short", "-pno:cacheprovider"]
    done = island.python("-m", "pytest", "--noconftest", *words, OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stdout
