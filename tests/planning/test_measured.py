"""Predicted learner memory against the tensors that the runtime's learner really holds."""

import pytest

from planning.grid import GRID, TINY, Case, compare
from planning.measuring import measure
from verlc.plan import own_memory
from verlc_runtime.models import attention, policy

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")


@pytest.mark.parametrize("case", [TINY, *(pytest.param(case, marks=pytest.mark.slow) for case in GRID)], ids=str)
def test_the_prediction_is_within_15_percent(case, tmp_path):
    for phase, (predicted, measured) in compare(case, tmp_path).items():
        assert predicted == pytest.approx(measured, rel=0.15), phase


def test_fake_tensors_take_what_real_ones_do(tmp_path):
    recipe = TINY.recipe(tmp_path)
    fake, real = measure(recipe, fake=True), measure(recipe, fake=False)
    assert fake == pytest.approx({phase: real[phase] for phase in fake}, rel=0.02)


@pytest.mark.parametrize("prompts", [4, 8])
def test_sampling_is_predicted_too(prompts, tmp_path):
    predicted, measured = compare(Case("tiny", 4, (96, 16, 8), "float32", prompts=prompts), tmp_path, fake=False)[
        "sampling"
    ]
    assert predicted == pytest.approx(measured, rel=0.15)


def test_the_constants_are_the_runtimes():
    assert own_memory.LOGITS_AT_ONCE == policy.LOGITS_AT_ONCE
    assert own_memory.NARROWEST_BLOCK == attention.NARROWEST_BLOCK
