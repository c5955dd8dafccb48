"""Which of a folder's files belong to which split.

The rules are those of Hugging Face `datasets`, which the compiler does not need installed. Where that library would
leave a file out, or put it in two splits, verlc stops and says why.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from verlc.assets.data.text_rows import reading
from verlc.assets.names import DATA_FORMATS, DATA_SUFFIXES
from verlc.core.errors import InputError

SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation|holdout|held[_-]?out",
}
_NOT_ROWS = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_NAME_THE_FILES = "name the files themselves, or rename them"


def split_files(folder: Path, split: str | None = None) -> list[Path]:
    """The files of a split, if any. By default they are the training files, and an unclear folder is an error."""
    splits = _declared_splits(folder) or _splits(folder)
    unnamed = splits.pop(None, [])
    if split is not None:
        usual = usual_name(split)
        return _without_duplicates(splits.get(usual, unnamed if usual == "train" else []))
    if not (splits or unnamed):
        raise InputError(f"{folder} holds no {DATA_FORMATS} file", "name the folder that has them, or the files")
    if not (train := splits.get("train", unnamed)):
        other = next(iter(splits))
        problem = f"{folder} has no training split: {splits[other][0].name} is named for `{other}`"
        raise InputError(problem, f"to read that split all the same, write {folder}@{other}")
    # A .json file beside rows of another format describes them.
    stray = [file for file in unnamed if file.suffix.lower() != ".json" or file.suffix == train[0].suffix]
    if stray and "train" in splits:
        problem = f"{stray[0]} is named for no split, while {train[0].name} is named for `train`"
        raise InputError(problem, f"write {folder}@train to leave it out, or {_NAME_THE_FILES}")
    return _without_duplicates(train)


def held_out_files(entry: str) -> list[str]:
    """A folder's validation split, or else its test split. Any other entry has none."""
    if not os.path.isdir(folder := Path(os.path.expanduser(entry))):
        return []
    return list(map(str, split_files(folder, "validation") or split_files(folder, "test")))


def as_validation(entries: Iterable[str]) -> list[str]:
    """Entries of `validation.data`, where a folder stands for its held-out split."""
    return [file for entry in entries for file in held_out_files(entry) or [entry]]


def held_out_of(train: Iterable[str]) -> list[str]:
    folders = (entry if os.path.exists(entry) else entry.removesuffix("@train") for entry in train)
    return [file for folder in folders for file in held_out_files(folder)]


def usual_name(split: str) -> str:
    return next((name for name, words in SPLIT_WORDS.items() if re.fullmatch(words, split.lower())), split)


def _declared_splits(folder: Path) -> dict[str | None, list[Path]]:
    """A data set's card can assign files to splits, whatever their names. Empty if it does not."""
    splits: dict[str | None, list[Path]] = {}
    try:
        configs = yaml.safe_load((folder / "README.md").read_text(encoding="utf-8-sig").split("---\n")[1])["configs"]
        (config,) = [one for one in configs if one.get("default") or one["config_name"] == "default"] or configs
        for entry in config["data_files"]:
            patterns = [entry["path"]] if isinstance(entry["path"], str) else entry["path"]
            if files := {file for pattern in patterns for path in folder.glob(pattern) for file in _data_under(path)}:
                splits[usual_name(entry["split"])] = sorted(files)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, NotImplementedError, yaml.YAMLError):
        return {}
    return splits


def _splits(folder: Path) -> dict[str | None, list[Path]]:
    with reading(folder):
        inner = {child: files for child in _visible(folder) if child.is_dir() and (files := _data_under(child))}
        own = list(filter(_is_data, _visible(folder)))
    splits: dict[str | None, list[Path]] = {}
    for child, files in inner.items():
        if split := split_of(child):
            splits.setdefault(split, []).extend(files)
    if len(inner) > 1 and not (splits or own):
        names = ", ".join(child.name for child in inner)
        raise InputError(f"{folder} holds several data sets: {names}", f"name one, such as {next(iter(inner))}")
    if inner and not (splits or own):
        return _splits(next(iter(inner)))
    if folder / "data" in inner and not any(map(split_of, own)) and not splits:
        # The hub's layout, where a file at the top is at most a sample.
        nested = _splits(folder / "data")
        splits = nested if "train" in nested else {}
    for file in own:
        splits.setdefault(split_of(file), []).append(file)
    return splits


def split_of(path: Path) -> str | None:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.name).lower()
    named = [key for key, words in SPLIT_WORDS.items() if re.search(rf"(?<![a-z])({words})(set|data)?(?![a-z])", name)]
    if "train" in named and len(named) > 1:
        raise InputError(f"{path} is named for both `train` and `{named[1]}`", _NAME_THE_FILES)
    return named[0] if named else None


def _visible(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not child.name.startswith((".", "__")))


def _data_under(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for child in _visible(path) for file in _data_under(child)]
    return [path] if _is_data(path) else []


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in DATA_SUFFIXES and path.name not in _NOT_ROWS and not path.is_dir()


def _without_duplicates(files: list[Path]) -> list[Path]:
    seen: dict[Path, Path] = {}
    for file in files:
        if (first := seen.setdefault(file.with_suffix(""), file)) != file:
            raise InputError(f"{first} and {file.name} look like the same rows in two formats", _NAME_THE_FILES)
    return files
