"""`verlc skill install`: the Agent Skill, copied to where a coding agent looks for it."""

import os
from dataclasses import dataclass
from pathlib import Path

import click

from verlc.cli.options import Verb, flag
from verlc.cli.output import show
from verlc.core.errors import InputError, VerlcError
from verlc.core.files import bundled, write_text
from verlc.core.text import counted

# The specification requires a skill's folder to have the skill's name.
NAME = "verlc"


@dataclass(frozen=True)
class InstalledSkill:
    path: str
    written: list[str]
    unchanged: list[str]


@click.group("skill")
def command() -> None:
    """Teach a coding agent to check its jobs with verlc."""


@command.command(cls=Verb)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@flag("--overwrite", "Replace files of the skill that differ from this version's.")
def install(folder: Path, overwrite: bool) -> None:
    """Copy the Agent Skill to DIR/verlc.

    DIR is the folder of your agent's skills, such as .agents/skills or .claude/skills.
    """
    # Agents do not look for a skill one level further down, in skills/verlc/verlc.
    target = folder if folder.parts[-2:] == ("skills", NAME) else folder / NAME
    source = bundled("skills") / NAME
    texts = {target / file.relative_to(source): file.read_text("utf-8") for file in sorted(source.rglob("*.md"))}
    written = [path for path, text in texts.items() if not _holds(path, text)]
    if not overwrite and (changed := [str(path) for path in written if os.path.lexists(path)]):
        raise VerlcError(
            f"nothing was installed, because these files differ from this version's: {', '.join(changed)}",
            "pass --overwrite to replace them",
        )
    # SKILL.md is what makes the folder a skill, so it comes once its references are there.
    for path in sorted(written, key=lambda path: path.name == "SKILL.md"):
        write_text(path, texts[path])
    result = InstalledSkill(str(target), list(map(str, written)), [str(path) for path in texts if path not in written])
    show(result, f"wrote {counted(len(written), 'file')} to {target}" if written else f"{target} is up to date")


def _holds(path: Path, text: str) -> bool:
    """Line endings do not count, since git may have changed them."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, where the skill has a file", "move it away, or choose another DIR")
    return os.path.isfile(path) and path.read_text("utf-8", "replace") == text
