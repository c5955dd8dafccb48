"""Judges by variables' names, and by how a script's text uses them, whether one was written for another."""

import re

UNLIKE, SYNONYM, TYPO = range(3)

_WELL_KNOWN = (
    r"(?:SLURMD?|PBS|LSB|SGE|OMPI|PMI|PET|MLP|ARNOLD|SKYPILOT|SM|AZUREML|CUDA|NCCL|ROCR|HIP|ASCEND|RAY|HF|CONDA|XDG)_\w+"
    r"|(?:NODE_|LOCAL_)?RANK|(?:LOCAL_)?WORLD_SIZE|MASTER_(?:ADDR|PORT)|HOST|LOGNAME|TMPDIR|SCRATCH|WORK|\w*PYTHONPATH"
)
_SPELLINGS = {
    "bs": "batch", "bsz": "batch", "len": "length", "exp": "experiment", "proj": "project", "n": "num", "dir": "path",
    "folder": "path", "file": "path", "ckpt": "checkpoint", "resp": "response", "valid": "val", "validation": "val",
    "temp": "temperature", "coeff": "coef", "cfg": "config", "out": "output", "dataset": "data", "nnode": "node",
}  # fmt: skip
_SAYS_LITTLE = frozenset(("size", "num", "name", "path"))


def is_well_known(name: str) -> bool:
    """Whether schedulers and tools set a variable of this name."""
    return re.fullmatch(_WELL_KNOWN, name) is not None


def is_only_read(name: str, text: str) -> bool:
    """Whether nothing sets it, tests it, gives it a default or mentions it in a comment, as a caller's would be."""
    if re.search(rf"\$\{{{name}:?[-=+?]|(?:-[nz] +|\bcase +)\"?\$\{{?{name}\b", text):
        return False
    without_sums = re.sub(r"\$\(\([^\n]{0,500}?\)\)", "", text)
    return not re.search(rf"(?<![\w$./{{-]){name}\b(?!\.\w)", without_sums)


def is_read(name: str, text: str) -> bool:
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    code = re.sub(rf"\b{name}=\"?\$\{{{name}:?-|\$\{{{name}:?=", "", code)  # Giving it a default does not count.
    return re.search(rf"\$\{{?[#!]?{name}\b|(?<![\w$./{{]){name}\b(?!\+?=|\.\w)", code) is not None


def similarity(typed: str, other: str) -> int:
    """A typo is a matter of case, underscores or one key. A synonym says the same in other words."""
    if typed == other or len(typed) > 100 or re.findall(r"\d+", typed) != re.findall(r"\d+", other):
        return UNLIKE
    left, right = typed.lower().split("_"), other.lower().split("_")
    if "".join(left) == "".join(right):
        return TYPO
    differing = [pair for pair in zip(left, right, strict=False) if pair[0] != pair[1]]
    if len(left) == len(right) and len(differing) == 1 and _is_typo(*differing[0]):
        return TYPO
    one, another = _meaning(left), _meaning(right)
    is_same = one & another - _SAYS_LITTLE and (one <= another or another <= one) and one ^ another <= _SAYS_LITTLE
    return SYNONYM if is_same else UNLIKE


def _meaning(words: list[str]) -> frozenset[str]:
    singular = (word.removesuffix("s") if len(word) > 3 else word for word in words if word)
    return frozenset(_SPELLINGS.get(word, word) for word in singular)


def _is_typo(one: str, other: str) -> bool:
    """One letter dropped, changed or swapped, in a word that is too long for that to make another."""
    short, long = sorted((one, other), key=len)
    if len(long) < 4 or short[:1] != long[:1] or f"{short}s" == long:
        return False
    if len(short) != len(long):
        return any(long[:index] + long[index + 1 :] == short for index in range(len(long)))
    places = [index for index, pair in enumerate(zip(short, long, strict=True)) if pair[0] != pair[1]]
    if len(places) == 1:
        # A last letter often numbers things, as in `MODELA` and `MODELB`.
        return len(long) > 4 and places[0] < len(long) - 1
    return len(places) == 2 and places[1] == places[0] + 1 and sorted(short) == sorted(long)
