"""Each rule's page is its fixture. With UPDATE_SNAPSHOTS=1, these tests rewrite what is generated."""

import json
import os
import pkgutil
import re
import shlex
from dataclasses import astuple
from importlib import import_module
from pathlib import Path

import pytest

from tests import ROOT
from verlc.core.diagnostics import Rule
from verlc.lint.registry import all_rules, known_codes
from verlc.tools.explain.rules import REPEATED, explain_rule

SNAPSHOTS = Path(__file__).with_name("snapshots")
UPDATING = bool(os.environ.get("UPDATE_SNAPSHOTS"))
HEADING = re.compile(r"\b(error|warning|info)\[([a-z0-9-]+)\]")
each_code = pytest.mark.parametrize("code", known_codes())


@pytest.fixture(autouse=True)
def no_hub_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path_factory.getbasetemp() / "no-hub"))


def write(example):
    """Saves the example's files in the working directory, and gives its command's words."""
    for name, text, saved_with in map(astuple, example.files):
        assert set(saved_with) <= {"crlf", "bom"}
        text = REPEATED.sub(lambda found: found[1] * int(found[2]), text)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        encoding = "utf-8-sig" if "bom" in saved_with else "utf-8"
        Path(name).write_text(text, encoding=encoding, newline="\r\n" if "crlf" in saved_with else "\n")
    program, verb, *words = shlex.split(example.command)
    assert program == "verlc"
    return [verb, "--verbose", *words] if verb == "lint" else [verb, *words]


def saved(example):
    return {file.name: Path(file.name).read_bytes() for file in example.files}


def found_by(result):
    return set(HEADING.findall(result.output))


def hold(path, text):
    if UPDATING:
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), __doc__


def test_the_registry_has_each_rule_once_and_each_has_its_examples():
    names = (module.name for module in pkgutil.walk_packages([str(ROOT / "compiler/verlc")], "verlc."))
    modules = [import_module(name) for name in names if not name.startswith("verlc.lsp.")]
    declared = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    assert sorted(declared) == all_rules()
    assert sorted(page.stem for page in (ROOT / "rules").glob("*.md")) == known_codes()


def test_no_snapshot_outlives_its_rule():
    assert {file.stem for file in SNAPSHOTS.iterdir()} <= set(known_codes())


@each_code
def test_failing_example(verlc, code):
    example = explain_rule(code).failing
    words = write(example)
    result = verlc(*words)
    severities = {severity for severity, found in found_by(result) if found == code}
    assert severities, result.output
    if severities != {"info"}:
        result = verlc(*(word for word in words if word != "--verbose"))
    shown = result.output.replace(str(Path.cwd()), "/project")
    hold(SNAPSHOTS / f"{code}.txt", f"$ {example.command}\n{shown}[exit status {result.exit_code}]\n")


@each_code
def test_passing_example(verlc, code):
    result = verlc(*write(explain_rule(code).passing))
    assert not [found for found in found_by(result) if found[0] != "info" or found[1] == code], result.output
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("code", [code for code in known_codes() if " lint " in explain_rule(code).failing.command])
def test_a_fix_removes_its_fault_once(verlc, code):
    example = explain_rule(code).failing
    verb, *words = write(example)

    def lint(*options):
        found = json.loads(verlc(verb, "--json", *options, *words).stdout)["diagnostics"]
        return {(each["severity"], each["code"]) for each in found}

    original, before = saved(example), lint()
    lint("--fix", "--unsafe-fixes")
    fixed, after = saved(example), lint()
    assert (after == before) == (fixed == original)
    assert not [found for found in after - before if found[0] == "error"]
    lint("--fix", "--unsafe-fixes")
    assert saved(example) == fixed
