"""Which library an exception finds fault with, and what that library lacks."""

import builtins
import json
import re
import sys
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from verlc.core.files import bundled
from verlc.lint.fault_table import fault_table
from verlc.lint.file_facts import LibraryFacts
from verlc.tools.diagnose.tracebacks import Frame
from verlc.upstream.profiles import Profile, load_profile, profile_ids
from verlc.upstream.profiles.functions import release_functions

_DISTRIBUTIONS = {"PIL": "pillow", "cv2": "opencv-python", "yaml": "pyyaml", "hydra": "hydra-core", "recipe": "verl"}
_MODULE = re.compile(r"No module named '?([\w.]+)|No package metadata was found for ([\w.-]+)")
_ADVICE = re.compile(
    r"ImportError.*?(?:pip install (?:-U |--upgrade )?['\"`]?|requires the |[Pp]lease install `?)([\w-]+)"
)
_NAME = re.compile(r"cannot import name '(?P<name>\w+)' from (?:partially initialized module )?'(?P<module>[\w.]+)'")
_ATTRIBUTE = re.compile(r"module '?(?P<module>[\w.]+)'? has no attribute '?(?P<name>\w+)")
_MEMBER = re.compile(
    r"AttributeError: (?:type object )?'?(?P<owner>\w+)'? (?:object )?has no attribute '?(?P<name>\w+)"
)
_CALL = re.compile(
    r"TypeError\W+(?P<owner>[\w<>.]+)\(\) (?:got an unexpected keyword argument '(?P<name>\w+)'"
    r"|missing \d+ required|takes .* positional|got multiple values)"
)
_DEMAND = re.compile(
    r"(?i)^(?=.*(?:version|requir|upgrade|[<>]=)).*?(?<![\w/])"
    r"(vllm|sglang|sgl.kernel|transformers|torch|ray|tensordict|flashinfer|flash.attn|peft|numpy|tokenizers"
    r"|huggingface.hub|megatron|accelerate|triton)\b[\w-]*`? ?(?:[<>=]=? ?|(?:is installed with )?version )?v?\d+\.\d"
)
# These come from any code, and say nothing of a version.
_PLAIN = {
    *dir(builtins),
    "NoneType",
    "function",
    "Tensor",
    "ndarray",
    "DictConfig",
    "ListConfig",
    "coroutine",
    "Series",
}
_OWNERS = {
    "megatron-core": r"TransformerConfig|OptimizerConfig|GPTModel|PackedSeqParams|ModelType|get_megatron",
    "sglang": r"ServerArgs|ReqInput|TokenizerManager|Scheduler$",
    "vllm": r"EngineArgs|SamplingParams|LLM|^(Model|Vllm|Cache|Compilation|Parallel|LoRA)Config|WorkerWrapper|LoRA",
    "tensordict": r"TensorDict|NonTensor",
    "peft": r"Peft|Lora",
    "transformers": r"Tokenizer|Processor|For[A-Z]|Model\b|Attention|Cache$|Config\b|Embedding|Output|Layer\b",
}
# Upstream's files that deal with one library.
_ADAPTERS = {
    "vllm": "vllm",
    "sglang": "sglang",
    "megatron-core": "megatron|mcore",
    "transformers": r"models/transformers|monkey_patch|utils/(model|tokenizer)\.py",
    "torch": "fsdp",
}


class Mismatch(NamedTuple):
    library: str
    """As it is installed."""
    lack: str
    """What is wrong with it, as the end of a sentence. Empty if it is not installed at all."""


def mismatch(message: str, frames: list[Frame], releases: Iterable[Profile]) -> Mismatch | None:
    """`frames` has the innermost first."""
    message = message[:1000]
    if found := _MODULE.search(message):
        module = found[1] or found[2]
        return Mismatch(distribution(module), f"has no module `{module}`" if "." in module else "")
    if found := _NAME.search(message) or _ATTRIBUTE.search(message):
        return Mismatch(distribution(found["module"]), f"has no `{found['name']}` in `{found['module']}`")
    if (found := _MEMBER.search(message) or _CALL.search(message)) and frames:
        owner, name = found["owner"].removesuffix(".__init__"), found["name"]
        if found.re is _MEMBER:
            lack = f"has no `{name}` in `{owner}`"
        else:
            lack = f"and its caller disagree on the argument{f' `{name}`' if name else 's'} of `{owner}`"
        known = _moved_name(message)
        library = known.library if known else _owner(owner, frames[0], releases)
        return Mismatch(library, lack) if library else None
    if found := _DEMAND.search(message):
        return Mismatch(distribution(found[1].lower()), "is not one that the message asks for")
    if found := _ADVICE.search(message):
        return Mismatch(distribution(found[1]), "")
    return None


class _MovedName(NamedTuple):
    library: str
    name: str
    first: str | None
    """The oldest version that is known to have it, if older ones lack it."""
    last: str | None


def version_with_name(message: str) -> str | None:
    """A sentence on the versions that have what the message misses, if upstream uses that name."""
    if not (moved := _moved_name(message[:1000])):
        return None
    library, name, first, last = moved
    if first and last:
        return f"Install a version of {library} from {first} to {last}, which have `{name}`."
    if first:
        return f"The installed version of {library} is too old to have `{name}`: upgrade {library} to {first} or later."
    return f"The installed version of {library} is too new to have `{name}`: downgrade {library} to {last} or earlier."


def _moved_name(message: str) -> _MovedName | None:
    if found := _NAME.search(message):
        name, pattern = found["name"], f"{found['module']}:{found['name']}$"
    elif (found := _MODULE.search(message)) and "." in (name := found[1] or ""):
        pattern = f"{name}:$"
    elif (found := _CALL.search(message)) and (name := found["name"]):
        pattern = rf".*:{found['owner']}\({name}\)"
    else:
        return None
    for library, known in _library_names().items():
        if span := next((span for use, span in known["names"].items() if re.match(pattern, use)), None):
            ends = known["read"][0], known["read"][-1]
            return _MovedName(
                library, name, *(own if own != end else None for own, end in zip(span, ends, strict=True))
            )
    return None


@cache
def _library_names() -> dict[str, Any]:
    table: dict[str, Any] = json.loads((bundled("profiles") / "library_names.json").read_bytes())
    return table


def versions_for(library: str, release: Profile, message: str) -> str | None:
    """A sentence on the limit that the message runs into, or else on the versions that the release was made for."""
    known, name = _libraries(release), (release.base or release).id
    for id, limit in known["limits"].items():
        named = re.findall(r"`([\w.]+)`", limit["because"])
        if limit["library"] == library and any(word in message for word in named):
            later = takewhile(name.__ne__, profile_ids(release.system))
            free = [each for each in later if id not in _libraries(load_profile(each))["limits"]]
            instead = f", or move to {free[-1]}" if free else ""
            return f"{name} {limit['because']}: install `{library}{limit['works']}`{instead}."
    tested = known["tested"].get(library)
    return tested and f"{name} was made for `{library}{tested}`."


def _libraries(release: Profile) -> LibraryFacts:
    return fault_table(release)["files"]["libraries"]


def distribution(module: str) -> str:
    top = module.partition(".")[0]
    if top == "megatron":
        return "megatron-bridge" if module.startswith("megatron.bridge") else "megatron-core"
    return "Python" if top in sys.stdlib_module_names else _DISTRIBUTIONS.get(top, top.replace("_", "-"))


def _owner(name: str, frame: Frame, releases: Iterable[Profile]) -> str | None:
    """The library that a class or a function belongs to, by its name or else by the code that used it."""
    head = name.partition(".")[0]
    # Hydra builds only upstream's config classes.
    if head in _PLAIN or frame.package == "hydra":
        return None
    if frame.is_upstream and any(head in names for each in releases for names in _definitions(each)):
        return None
    if library := next((library for library, pattern in _OWNERS.items() if re.search(pattern, head)), None):
        return library
    if frame.is_upstream:
        return next((library for library, pattern in _ADAPTERS.items() if re.search(pattern, frame.file)), None)
    # torch raises for any module that lacks an attribute.
    return distribution(frame.file.replace("/", ".")) if frame.package not in ("", "torch") else None


def _definitions(profile: Profile) -> Iterable[Iterable[str]]:
    return release_functions(profile.base or profile).values()
