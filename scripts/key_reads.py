"""Record which config names a verl release's code reads: `python scripts/key_reads.py PROFILE TREE`.

TREE is the folder that holds `verl/` from that release's wheel. The result, `profiles/PROFILE/reads.json`, lists the
names by the section that they are read from. Where the source does not say which section that is, they go under:

- `*` for a read that allows for an absent key, such as `config.get("seed")`;
- `*workers` for the same in code that is handed only a worker's part of the config;
- `?` for a read that needs the key, or one from something that may be no config at all.
"""

import ast
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from verlc.core.files import write_text
from verlc.lint.rules.ignored.unread import ANYWHERE, IN_WORKERS, UNSURE
from verlc.upstream.extract.key_flow import read_step
from verlc.upstream.extract.package import Package
from verlc.upstream.profiles import load_profile

_CONFIG = re.compile(r"(?:^|_)(?:config|cfg|conf)s?$")
_OTHER_PROGRAMS = re.compile(r"sft|main_eval|main_generation|model_merger|third_party|\.vla\b")
_WORKERS = re.compile(r"verl\.(?:workers|models|checkpoint_engine|tools|interactions|utils\.(?!config$))")
_DRIVER_SECTIONS = ("data", "trainer", "algorithm")


def reads_json(tree: Path) -> str:
    package, found = Package(tree), defaultdict(set)
    for module in package.modules:
        if module.startswith("verl.") and not _OTHER_PROGRAMS.search(module):
            for section, name in _reads_in(package.tree(module), module):
                found[section].add(name)
    found[UNSURE] -= {name for section, names in found.items() if section != UNSURE for name in names}
    return json.dumps({section: " ".join(sorted(found[section])) for section in sorted(found)}, indent=0) + "\n"


def _reads_in(tree: ast.Module, module: str) -> Iterator[tuple[str, str]]:
    aliases = _aliases(tree)
    for node in ast.walk(tree):
        if not (step := read_step(node)):
            continue
        holder, path, is_optional = step
        chain = [*_chain(holder), *path.split(".")]
        is_config = any(_CONFIG.search(name) or name in aliases for name in chain[:-1])
        if not chain[-1].isidentifier() or not (is_config or is_optional):
            continue
        yield from ((UNSURE, name) for name in path.split(".")[:-1] if name.isidentifier())
        owner = chain[-2] if len(chain) > 1 else ""
        for section in _sections(owner, module, aliases, is_optional) if is_config else [UNSURE]:
            yield section, chain[-1]


def _sections(owner: str, module: str, aliases: set[str], is_optional: bool) -> Iterator[str]:
    """What a read from a variable or attribute of this name may be a read of."""
    named = _CONFIG.sub("", owner)
    if named:
        yield named
    if named in _DRIVER_SECTIONS or (named == owner and owner not in aliases):
        return
    if not is_optional:
        yield UNSURE
    elif ".dataset" in module:
        yield "data"
    else:
        yield IN_WORKERS if _WORKERS.match(module) else ANYWHERE


def _aliases(tree: ast.Module) -> set[str]:
    """The variables that are given a part of a config."""
    return {
        _chain(target)[-1]
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and any(map(_CONFIG.search, _chain(node.value)))
        for target in node.targets
        if isinstance(target, ast.Name | ast.Attribute)
    }


def _chain(node: ast.expr) -> list[str]:
    """`a.b.get("c")` as its names."""
    if isinstance(node, ast.Attribute):
        return [*_chain(node.value), node.attr]
    if isinstance(node, ast.BoolOp):
        return _chain(node.values[0])
    if step := read_step(node):
        return [*_chain(step[0]), *step[1].split(".")]
    return [node.id] if isinstance(node, ast.Name) else []


if __name__ == "__main__":
    profile_id, source = sys.argv[1:]
    write_text(load_profile(profile_id).folder / "reads.json", reads_json(Path(source)))
