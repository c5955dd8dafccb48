"""What a name in a job stands for: a local path, an installed module, or something on the Hugging Face hub."""

import os
import re
from importlib.util import find_spec

DATA_SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
DATA_FORMATS = "Parquet, JSONL, JSON, CSV or TSV"


def is_here(place: str) -> bool:
    """Whether a path exists, or the top package of a `pkg://` module is installed. It imports nothing."""
    if not place.startswith("pkg://"):
        # Unlike pathlib's, these never raise on a name that is too long or out of reach.
        return os.path.exists(os.path.expanduser(place))
    package = place.removeprefix("pkg://").partition(".")[0]
    try:
        return is_here(package) or is_here(f"{package}.py") or find_spec(package) is not None
    except ValueError:
        return False


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))


def is_hub_data(name: str) -> bool:
    """Whether data that is not on this machine is named as `OWNER/NAME[:CONFIG][@SPLIT]`, and not as a file."""
    place = name.partition("@")[0].partition(":")[0]
    return "/" in place and is_hub_id(place) and not place.lower().endswith(DATA_SUFFIXES)
