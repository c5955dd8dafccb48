"""A project with several copies of verl."""

import json
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import answer, write_script
from tests.compiler.upstream.profiles.trees import add_key, copy_of


@pytest.fixture
def lint(verlc, verl_source):
    for name in ("one", "two"):
        add_key(copy_of(verl_source, Path(name)), f"only_{name}")

    def run(*words, **how):
        report = answer(verlc("lint", "--json", "--select=unknown-key", write_script(*words, **how)))
        return report["inputs"][0]["profiles"][0], [found["severity"] for found in report["diagnostics"]]

    return run


def test_among_equals_the_best_fit_is_a_guess_that_names_the_others(lint):
    profile, found = lint("trainer.only_two=2")
    assert (profile["guessed"], found) == (True, [])
    assert profile["reason"].endswith("at two/verl, and not from one/verl")
    assert lint("trainer.only_one=2", "trainer.only_two=2")[1] == ["warning"]
    assert lint("trainer.in_neither=2")[1] == ["error"]


def test_the_script_or_an_editable_install_settles_it(lint):
    profile, found = lint("trainer.only_one=2", before="export PYTHONPATH=two")
    assert (profile["guessed"], found) == (False, ["error"])
    metadata = Path(".venv/lib/python3.11/site-packages/verl-0.9.0.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "direct_url.json").write_text(json.dumps({"url": Path("two").absolute().as_uri()}))
    profile, found = lint("trainer.only_one=2")
    assert (profile["guessed"], found) == (False, ["error"])
