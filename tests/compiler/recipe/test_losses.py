from verlc.recipe.fields import choices_of, recipe_fields
from verlc.recipe.losses import ESTIMATOR_SETTINGS, POLICY_LOSSES


def test_the_table_has_each_loss_of_a_recipe_and_names_real_fields():
    assert list(POLICY_LOSSES) == choices_of(recipe_fields()["loss.policy"])
    named = [f"loss.{name}" for loss in POLICY_LOSSES.values() for name in loss.settings]
    named += [f"advantage.{name}" for settings in ESTIMATOR_SETTINGS.values() for name in settings]
    assert set(named) <= recipe_fields().keys()
