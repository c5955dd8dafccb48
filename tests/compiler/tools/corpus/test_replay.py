"""Today's verdicts on upstream's examples are the recorded ones."""

from collections import Counter

import pytest

from tests.checkouts import checkout
from tests.compiler.tools.corpus.launches import NEEDS_CHECKOUT, NO_LAUNCH, recorded, recorded_words, replay
from verlc.tools.corpus.manifest import bundled_manifests
from verlc.tools.corpus.survey import check_checkouts

MANIFESTS = {manifest.profile: manifest for manifest in bundled_manifests()}


@pytest.mark.parametrize("profile", MANIFESTS)
def test_the_recorded_launches_give_the_recorded_verdicts(profile, tmp_path):
    for example in MANIFESTS[profile].examples:
        if words := recorded_words(profile, example.path):
            assert replay(example, words, profile, tmp_path) == example


def test_most_examples_are_replayed():
    """Recording leaves out an example whose replay differs, so a fault there would otherwise go unnoticed."""
    entries = Counter(entry for profile in MANIFESTS for entry in recorded()[profile].values())
    assert entries[NEEDS_CHECKOUT] + entries[NO_LAUNCH] < 0.25 * entries.total()


@pytest.mark.slow
@pytest.mark.parametrize("profile", MANIFESTS)
def test_the_checkouts_give_the_recorded_verdicts(profile):
    [report] = check_checkouts([checkout(profile)], profile)
    assert report.differences == []
