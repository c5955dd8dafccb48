"""Data sets that the `datasets` library finds: a hub id or a folder, with `:CONFIG` and `@SPLIT`."""

from pathlib import Path

from verlc_runtime.environment import require
from verlc_runtime.failures import explained


def fetch_split(source: str, split: str) -> list[Path]:
    """The Arrow files in the library's cache that hold the split."""
    require(f"reading {source}@{split}", "datasets")
    import datasets

    name, _, config = (source, "", "") if Path(source).is_dir() else source.partition(":")
    datasets.disable_progress_bars()
    remedy = "check the name, the split, the network and your Hugging Face login, or give local files"
    with explained(f"cannot load the data set {source}@{split}", remedy):
        loaded = datasets.load_dataset(name, config or None, split=split)
    return [Path(file["filename"]) for file in loaded.cache_files]
