"""A bundle's reward/ folder: the run's own code, the reward adapter, and an entry that joins them."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from verlc.core import errors
from verlc.core.credentials import credentials_in
from verlc.core.errors import InputError, VerlcError
from verlc.recipe.model import BUILT_IN_REWARDS, Recipe
from verlc.tools.handoff.imports import module_files, with_local_imports
from verlc.upstream.raising.rewards import (
    ADAPTER_TEMPLATE,
    BUILT_IN_PACKAGE,
    importable,
    needs_main_thread,
    with_settings,
)

ENTRY, SOURCE = "reward/reward.py", "reward/source"
FUNCTIONS = {"verl": "compute_score", "easyr1": "compute_scores"}
"""The entry's function for each signature."""
_RUNTIME, _COPY = f"{BUILT_IN_PACKAGE}.", "verlc_rewards"


def packs_rows(recipe: Recipe, target: str) -> bool:
    """`target` is the signature with which upstream calls the reward. EasyR1's passes only the answer column."""
    return (signature_of(recipe), target) == ("verl", "easyr1")


def signature_of(recipe: Recipe) -> str:
    return "verl" if recipe.reward.function in BUILT_IN_REWARDS else recipe.reward.signature


def location_of(recipe: Recipe) -> tuple[str, str]:
    """The file or package, and the function's name."""
    place, _, name = importable(recipe.reward.function).rpartition(":")
    return place, name


def reward_files(
    recipe: Recipe, place: str, target: str, tokenizer: str, home: Path
) -> tuple[dict[str, bytes], list[str]]:
    """By their path in the bundle, and the package to install if the reward is in one.

    `place` is the reward's file or package as it reads from here, and `home` the folder where the run started.
    """
    name, packages = location_of(recipe)[1], []
    module = place.removeprefix("pkg://").replace("/", ".")
    settings: dict[str, Any] = {"signature": signature_of(recipe), "packed": packs_rows(recipe, target)}
    if place.startswith("pkg://") and module.startswith(_RUNTIME):
        own = module.removeprefix(_RUNTIME)
        sources, place = dict(_built_in(own)), f"pkg://{_COPY}.{own}"
        settings["needs_main_thread"] = needs_main_thread(f"pkg://{module}:{name}")
    elif place.startswith("pkg://"):
        sources, place = read_sources(with_local_imports(module_files(module, [home]), [home])), f"pkg://{module}"
        packages = [] if sources else [module.partition(".")[0]]
    else:
        file = Path(place).expanduser()
        if not file.is_file():
            remedy = "name its new place with --set reward.function=FILE.py:NAME"
            raise InputError(f"the run's reward, {file}, does not exist", remedy)
        copy = file.with_suffix(".py").name
        sources, place = read_sources(with_local_imports({copy: file}, [file.parent, home])), f"source/{copy}"
    limit = recipe.sampling.max_response_tokens
    settings |= {
        "function": f"{place}:{name}",
        "tokenizer": f"../{tokenizer}",
        "trust_remote_code": recipe.model.trust_remote_code,
        "max_response_tokens": limit,
    }
    if target == "easyr1" and (penalty := recipe.reward.length_penalty):
        settings["length_penalty"] = {**penalty.model_dump(), "max_tokens": penalty.max_tokens or limit}
    entry = with_settings(Path(__file__).with_name("entry.py"), settings)
    files = {ENTRY: entry.encode(), "reward/adapter.py": ADAPTER_TEMPLATE.read_bytes()}
    return files | {f"{SOURCE}/{name}": code for name, code in sources.items()}, packages


def _built_in(module: str) -> Iterator[tuple[str, bytes]]:
    """As a package of their own, so that the cluster needs no verlc."""
    runtime: Any = find_spec("verlc_runtime")
    folder = Path(runtime.origin).with_name("rewards")
    yield f"{_COPY}/__init__.py", b""
    yield f"{_COPY}/errors.py", Path(errors.__file__).read_bytes()
    modules = {file.stem for file in folder.glob("*.py")}
    needed = list(dict.fromkeys(["answers", module]))
    for name in needed:
        text = (folder / f"{name}.py").read_text(encoding="utf-8")
        # `by_data_source` names its scorers' modules in strings.
        named = re.findall(rf'(?:{re.escape(_RUNTIME)}|")(\w+)', text)
        needed += [other for other in dict.fromkeys(named) if other in modules and other not in needed]
        moved = text.replace(_RUNTIME, f"{_COPY}.").replace("from verlc.core.errors ", f"from {_COPY}.errors ")
        yield f"{_COPY}/{name}.py", moved.encode()


def read_sources(files: dict[str, Path]) -> dict[str, bytes]:
    sources = {name: path.read_bytes() for name, path in files.items()}
    for name, code in sources.items():
        text = code.decode(errors="replace")
        for found in credentials_in(text):
            # In Python, only what is quoted can be a secret: `api_key=key` passes a variable on.
            start = text.rfind("\n", 0, found.start) + 1
            if any(text.count(quote, start, found.start) % 2 for quote in "\"'") or "#" in text[start : found.start]:
                line = text.count("\n", 0, start) + 1
                raise VerlcError(
                    f"{files[name]}:{line} spells out a credential, which a bundle must not carry",
                    "read it from an environment variable instead",
                )
    return sources
