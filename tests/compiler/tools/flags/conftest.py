import json

import pytest


@pytest.fixture
def dry_run(verlc):
    """The JSON of a dry run that must succeed."""

    def run(*words):
        result = verlc("train", "--dry-run", "--json", *words)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def recipe_of(dry_run):
    return lambda *words: dry_run("--model", "org/model", *words)["recipe"]


@pytest.fixture
def refusal(verlc):
    """The message of a dry run from flags that must fail."""

    def run(*words, status=2):
        result = verlc("train", "--dry-run", "--model", "org/model", *words)
        assert result.exit_code == status, result.output
        return result.stderr

    return run
