"""The Agent Skill: its form, each key and code in it, and `skill install`. test_commands.py runs its commands."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.manual.pages import ROOT, SKILL, Page
from tests.manual.project import ALWAYS, write
from verlc.lint.registry import known_codes
from verlc.tools.explain.stock import find_key
from verlc.tools.migrate.launch import CLASSES
from verlc.upstream.profiles import load_profile, profile_ids

FOLDER = ROOT / "skills/verlc"
MAIN = Page(FOLDER / "SKILL.md")
RELEASE = "verl-0.9.1"
KEY = re.compile(r"[+~]*([a-z_]\w*(?:\.\w+)+)(?:=.*)?")


def keys_in(text):
    matches = (KEY.fullmatch(span.strip('"')) for span in re.findall(r"`([^`]+)`", text))
    return [match for match in matches if match and not match[1].endswith((".sh", ".json", ".py"))]


def tables(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.prose, re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
        yield [dict(zip((name.strip("`") for name in head), row, strict=True)) for row in rows]


def named_keys():
    """A key belongs to the release at the head of its column, and otherwise to that of the whole page."""
    for page in SKILL:
        texts = [(RELEASE, re.sub(r"^\|.*", "", page.prose, flags=re.MULTILINE))]
        texts += [cell for table in tables(page) for row in table for cell in row.items()]
        for column, text in texts:
            yield from ((page, column if column in profile_ids() else RELEASE, match) for match in keys_in(text))


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_it_keeps_to_the_specification():
    before, head, body = MAIN.text.split("---\n", 2)
    fields = yaml.safe_load(head)
    assert before == ""
    assert set(fields) <= {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}
    assert fields["name"] == FOLDER.name
    assert 0 < len(fields["description"]) <= 1024
    assert 0 < len(fields["compatibility"]) <= 500
    assert len(body.splitlines()) < 500


def test_it_stands_alone_and_leads_to_each_reference():
    assert {*MAIN.links, "SKILL.md"} == set(files_in(FOLDER))
    assert all((page.path.parent / link).resolve().is_relative_to(FOLDER) for page in SKILL for link in page.links)


def test_every_key_acts_in_the_release_that_the_text_names():
    keys, faults = list(named_keys()), []
    assert len(keys) > 60
    for page, release, match in keys:
        assert f"`{release}`" in page.text
        is_added = match[0].startswith("+")
        stock = find_key(match[1].rpartition(".")[0] if is_added else match[1], load_profile(release))
        # An inactive key acts once its feature is on.
        if not stock or stock.config.role == "other" or (stock.caveat and stock.caveat.code != "inactive-key"):
            faults.append((release, match[1], stock and stock.caveat))
    assert faults == []


def test_every_override_in_the_prose_is_accepted(verlc):
    write(Path(), ALWAYS)
    words = [match[0].replace("'[", "[").replace("]'", "]") for _, _, match in named_keys() if "=" in match[0]]
    assert len(words) > 4
    result = verlc("lint", "run.sh", "--strict", "--", *words)
    assert result.exit_code == 0, result.output


def test_the_keys_that_moved_fail_as_stated(verlc):
    write(Path(), ALWAYS)
    (moved,) = (table for page in SKILL for table in tables(page) if "The old key now gives" in table[0])
    values = {"path": "reward.py", "reward_manager": "dapo", "grad_clip": 0.5, "param_offload": "true"}
    for old, new, code in ([cell.strip("`") for cell in row.values()] for row in moved):
        word = f"{old}={values[old.rpartition('.')[2]]}"
        (found,) = json.loads(verlc("lint", "run.sh", "--json", "--select", code, "--", word).stdout)["diagnostics"]
        assert new in f"{found['message']} {found['help']}"


def test_every_code_and_profile_exists():
    dashed = {span for page in SKILL for span in page.spans if re.fullmatch(r"[a-z]\w*(-[\w.]+)+", span)}
    assert len(dashed) > 15
    assert dashed - set(known_codes()) - {*profile_ids(), *CLASSES} == set()


def test_every_starting_point_is_linted_strictly():
    text = Page(FOLDER / "references/launch-recipes.md").text.replace("\\\n", "")
    linted = " ".join(re.findall(r"^verlc lint --strict (.*)", text, re.MULTILINE)).split()
    started = re.findall(r"^verlc init .* --out (\S+)", text, re.MULTILINE)
    assert len(started) == text.count("\nverlc init ") > 0
    assert set(started) <= set(linted)


@pytest.mark.parametrize("folder", [".agents/skills", ".agents/skills/verlc"])
def test_install_copies_it_once(verlc, folder):
    assert verlc("skill", "install", folder).stdout == "wrote 4 files to .agents/skills/verlc\n"
    assert files_in(".agents/skills/verlc") == files_in(FOLDER)
    assert verlc("skill", "install", folder).stdout == ".agents/skills/verlc is up to date\n"


def test_install_keeps_an_edit_unless_told(verlc):
    verlc("skill", "install", "skills")
    write(Path("skills/verlc"), {"SKILL.md": "edited", "notes.md": "mine"})
    Path("skills/verlc/references/configuration.md").unlink()
    before = files_in("skills")
    refused = verlc("skill", "install", "skills", "--json")
    assert (refused.exit_code, files_in("skills")) == (1, before)
    assert "skills/verlc/SKILL.md" in json.loads(refused.stdout)["error"]["message"]

    document = json.loads(verlc("skill", "install", "skills", "--overwrite", "--json").stdout)
    assert document["path"] == "skills/verlc"
    assert document["written"] == ["skills/verlc/SKILL.md", "skills/verlc/references/configuration.md"]
    assert len(document["unchanged"]) == 2
    assert files_in("skills/verlc") == files_in(FOLDER) | {"notes.md": b"mine"}


def test_gits_line_endings_are_no_edit(verlc):
    verlc("skill", "install", "skills")
    Path("skills/verlc/SKILL.md").write_bytes(MAIN.text.replace("\n", "\r\n").encode())
    assert "up to date" in verlc("skill", "install", "skills").stdout


@pytest.mark.parametrize("obstacle", ["skills", "skills/verlc/references", "skills/verlc/SKILL.md/file"])
def test_an_obstacle_is_named_and_no_half_skill_is_left(verlc, obstacle):
    write(Path(), {obstacle: ""})
    result = verlc("skill", "install", "skills", "--overwrite")
    assert result.exit_code == 2
    assert obstacle.removesuffix("/file") in result.stderr
    assert not os.path.isfile("skills/verlc/SKILL.md")
