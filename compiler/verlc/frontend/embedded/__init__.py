"""Files that hold commands but are no shell scripts: a scheduler's YAML, Python, Makefiles and Dockerfiles.

This module only tells them apart, so it stays cheap to import. `reading` has the readers.
"""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

from verlc.frontend.file_kinds import SCRIPT_SUFFIXES, is_yaml_name
from verlc.frontend.launch import TRAINER_OVERRIDE, TRAINER_SECTIONS

Kind: TypeAlias = Literal["yaml", "python", "makefile", "dockerfile"]

TRAINER_MODULE = r"(?:verl[./](?:trainer|experimental)|recipe)[./](?:\w+[./])*(?:\w*main\w*|\w*sft_trainer\w*)"
COMMAND_KEY = r"(?i:[\w-]*(?:commands?|cmds?|scripts?|entry[_-]?point)|args|arguments|run|exec|bash|source|setup)"
_STARTS_A_TRAINER = rf"""(?m)^[^#\n]*?(?:-m["', ]+|^[ \t]*- +["']?|python\S* +\S*?){TRAINER_MODULE}"""
_RUNS_COMMANDS = (
    r"subprocess|os\.(?:system|exec|spawn|popen)|from os import|runpy|sys\.argv *(?:\[1:\] *)?\+?=|sys\.argv\.extend"
    r"""|entrypoint=|sbatch|["']-m["']|python3? +-m"""
)


def kind_of(path: str) -> Kind | None:
    """By the file's name. None for a shell script."""
    name = path.rpartition("/")[2].lower()
    if is_yaml_name(name):
        return "yaml"
    if name.endswith(".py"):
        return "python"
    if name.endswith((*SCRIPT_SUFFIXES, ".md", ".dockerignore")):
        return None
    if name.endswith((".mk", ".make", ".makefile")) or name.partition(".")[0] in ("makefile", "gnumakefile"):
        return "makefile"
    return "dockerfile" if name.startswith(("dockerfile", "containerfile")) or name.endswith("dockerfile") else None


def is_task(text: str) -> bool:
    """Whether a YAML file is for a scheduler, and so no trainer's config."""
    keys = set(re.findall(r"""(?m)^\ufeff?["']?([\w$]+)["']?[ \t]*:""", text))
    if keys & {"actor_rollout_ref", "algorithm", "hydra", "recipe_format"}:
        return False
    if keys & {"apiVersion", "$schema", "services", "jobs"}:
        return True
    if ("verl" in text or "recipe" in text) and re.search(_STARTS_A_TRAINER, text):
        return True
    has_command = rf"""(?m)^\ufeff?[ \t-]*["']?{COMMAND_KEY}["']?[ \t]*:(?![ \t\r]*\n[ \t]+\w+:)"""
    return keys.isdisjoint(("defaults", *TRAINER_SECTIONS)) and re.search(has_command, text) is not None


@lru_cache(maxsize=32)
def is_launcher(text: str) -> bool:
    """Whether Python source may build a trainer's command. A trainer's own entry point does not."""
    if ("verl" not in text and "recipe" not in text and "actor" not in text) or "\n@hydra.main" in text:
        return False
    if not re.search(_RUNS_COMMANDS, text):
        return False
    code = re.sub(
        r'''(?ms)^[ \t]*(?:#[^\n]*|(?:from|import) [^\n]*)|(?:\A|:\n)(?:\s|#[^\n]*\n)*r?""".*?"""''', "", text
    )
    return re.search(rf"""(?:["']|-m +){TRAINER_MODULE}|["'\s+]{TRAINER_OVERRIDE}(?!=)""", code) is not None
