"""What the files behind `--dataset` and `--reward` say about themselves. Nothing is imported or downloaded."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from verlc.errors import InputError
from verlc.lint.at_hand import reward_syntax
from verlc.lint.at_hand.model_config import UnreadableError
from verlc.lint.at_hand.tables import Table, read_table
from verlc.lint.faults import UndecidableError
from verlc.recipe.local import DATA_SUFFIXES
from verlc.suggest import closest

_PROMPT_COLUMNS = ("prompt", "problem", "question", "messages", "query", "instruction", "input")
_ANSWER_COLUMNS = ("answer", "ground_truth", "solution", "target", "label", "output")
_VERL_KEYWORDS = ("data_source", "solution_str", "ground_truth", "extra_info")


class Columns(NamedTuple):
    values: dict[str, Any]
    """The recipe's `data.layout` and its column names, by dotted key."""
    has_worked_answers: bool = False
    """Whether answers end in `#### N`, as GSM8K's do."""


def columns_of(place: str, prompt_key: object, answer_key: object) -> Columns | None:
    """None if the data is not at hand. The keys are the user's own choice of columns, or None."""
    table = _table_at(Path(os.path.expanduser(place)))
    if table is None:
        return None
    if not table.example:
        raise InputError(f"{place} has no rows", "give a dataset with at least one batch of prompts")

    def pick(chosen: object, usual: tuple[str, ...], kind: str) -> str:
        found = next((name for name in (chosen, *usual) if isinstance(name, str) and name in table.example), None)
        if found is None:
            message = f"{place} has no {kind} column that verlc knows, only {', '.join(table.example)}"
            raise InputError(message, f"name it with --set data.{kind}_key=COLUMN")
        return found

    prompt = pick(prompt_key, _PROMPT_COLUMNS, "prompt")
    if isinstance(table.example[prompt], list):
        return Columns({"data.layout": "verl", "data.prompt_key": prompt})
    answer = pick(answer_key, _ANSWER_COLUMNS, "answer")
    seen = table.values.get(answer, ())
    values = {"data.layout": "easyr1", "data.prompt_key": prompt, "data.answer_key": answer}
    return Columns(values, bool(seen) and all("####" in text for text in seen))


def _table_at(path: Path) -> Table | None:
    if os.path.isdir(path):
        files = sorted(file for file in path.iterdir() if file.suffix in DATA_SUFFIXES and file.name[0] != ".")
        path = files[0] if files else path
    if not os.path.isfile(path) or path.suffix not in DATA_SUFFIXES:
        return None
    try:
        return read_table(path)
    except UnreadableError as error:
        raise InputError(f"{path} {error}", "a dataset is Parquet, JSON Lines or a JSON array, in UTF-8") from None
    except UndecidableError:
        return None


def signature_of(file: str, name: str, extras: Collection[str]) -> str | None:
    """`verl` or `easyr1`, or None if the source does not show it. `extras` are the recipe's `reward.kwargs`."""
    path = Path(os.path.expanduser(file))
    if not os.path.isfile(path):
        return None
    try:
        module = reward_syntax.read_module(path)
        if module.lacks(name):
            meant = closest(name, module.functions)
            listed = f"its functions are {', '.join(module.functions)}" if module.functions else "define it there"
            raise InputError(f"{file} does not define `{name}`", f"did you mean `{meant}`?" if meant else listed)
        function = module.function(name)
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno or 1}: not valid Python: {error.msg}", "mend the file") from None
    except UndecidableError:
        return None
    if not reward_syntax.call_fault(function, 0, [*_VERL_KEYWORDS, *extras]):
        return "verl"
    own = reward_syntax.parameters(function)
    if not set(own[:1]) & set(_VERL_KEYWORDS) and not reward_syntax.call_fault(function, 1, extras):
        return "easyr1"
    raise InputError(
        f"{file}, line {function.lineno}: `{name}({', '.join(own)})` has neither verl's signature nor EasyR1's",
        f"take ({', '.join(_VERL_KEYWORDS)}), or one list of dicts with `response` and `ground_truth`; "
        "other parameters need a default, or --set reward.kwargs.NAME=VALUE",
    )
