"""The table of loss against backend."""

from pathlib import Path

import pytest

from verlc.recipe.fields import choices_of, recipe_fields
from verlc.tools.flags.backends import backends_of, check_loss_on_release
from verlc.tools.flags.losses import LOSSES, LossBackendError, loss_named
from verlc.upstream.profiles import load_profile


def test_the_help_holds_the_table(verlc):
    page = " ".join(verlc("train", "--help").stdout.split())
    assert all(f"{loss.name} {backends_of(loss)}" in page for loss in LOSSES)


def test_every_loss_of_the_recipe_has_a_row():
    assert {loss.policy for loss in LOSSES} == set(choices_of(recipe_fields()["loss.policy"]))


@pytest.mark.parametrize("backend", ["local", "fsdp"])
def test_our_backends_run_every_loss(recipe_of, backend):
    for loss in LOSSES:
        for name in (loss.name, *loss.aliases):
            assert recipe_of("--loss", name, "--backend", backend)["loss"]["policy"] == loss.policy


def test_an_unsupported_pair_says_where_the_loss_runs(refusal):
    with pytest.raises(LossBackendError, match=r"runs on local, fsdp, verl-0\.7\.1 to verl-0\.9\.1\n"):
        check_loss_on_release(loss_named("dppo"), load_profile("easyr1"))
    message = refusal("--loss", "gspo", "--backend", "verl-0.5.0", "--dataset", "no-such-data", status=1)
    assert "LossBackendError: verl-0.5.0 has no `gspo` loss" in message


def test_a_recipes_own_loss_is_checked(refusal):
    assert "has no `sapo` loss" in refusal("--set", "loss.policy=sapo", "--backend", "easyr1-0.3.2", status=1)


@pytest.mark.parametrize(
    ("loss", "backend", "warning"),
    [
        ("ppo_critic", "easyr1", "wrong part of the config"),
        ("ppo_critic", "verl-0.8.0", "value losses"),
        ("ppo_critic", "verl-0.9.0", None),
        ("ppo_critic", "verl-0.7.1", None),
        ("geo_mean", "verl", "gradient grows"),
        ("geo_mean", "verl-0.7.0", None),
    ],
)
def test_known_bugs_warn(verlc, loss, backend, warning):
    result = verlc("train", "--model", "m", "--loss", loss, "--backend", backend, "--dry-run")
    assert result.exit_code == 0, result.stderr
    assert (warning in result.stderr) if warning else f"`{loss}` on" not in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--backend", "megatron"], "`--backend verl --dry-run`"),
        (["--backend", "jax", "--loss", "gspo"], "`--backend local`"),
        (["--backend", "fsdp2"], "did you mean `fsdp`?"),
        (["--loss", "gpso"], "did you mean `gspo`?"),
        (["--loss", "cross_entropy"], "supervised"),
    ],
)
def test_what_is_declined(refusal, words, message):
    assert message in refusal(*words, status=1)


def test_an_upstream_backend_is_for_dry_runs_only(verlc):
    result = verlc("train", "--model", "m", "--backend", "verl")
    assert (result.exit_code, "add --dry-run" in result.stderr) == (1, True)
    assert not Path("runs").exists()
