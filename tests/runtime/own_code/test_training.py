"""A user's loss, estimator and filter in a run."""

import hashlib
import json
import re
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests import ROOT
from tests.compiler.tools.schemas.documents import run_verlc
from tests.runtime.workspace import Run, Workspace
from verlc.recipe.load import load_recipe
from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.own_code.loss import OwnLoss
from verlc_runtime.rewards.loading import INSTALL_VERL

IDEA = """
import copy
import torch

def plain(old_log_prob, log_prob, advantages, response_mask, loss_agg_mode, config, rollout_is_weights=None):
    losses = -advantages * (log_prob - old_log_prob).exp() * response_mask * config.get("scale", 1)
    metrics = {"actor/rows": len(losses), "lr": torch.tensor(7.0), "note": "text", "scale": config.get("scale", 1)}
    totals = config.global_batch_info
    return losses.sum() / totals["batch_num_tokens"] * totals["dp_size"], metrics

def of_an_old_release(old, new, advantage, mask, mode, settings):
    losses = -advantage * (new - old).exp() * (1 - (1 - mask))
    return losses.sum() / mask.sum(), torch.tensor(0.25), torch.tensor(0.5), torch.tensor(0.75)

def across_responses(log_prob, advantages, response_mask):
    shares = (log_prob * response_mask).sum(dim=1).div(6).softmax(dim=0)
    return -(shares * advantages[:, 0]).sum(), {}

def with_entropy(old_log_prob, log_prob, advantages, response_mask, entropy):
    return ((-advantages * (log_prob - old_log_prob).exp() - 0.3 * entropy) * response_mask).sum() / response_mask.sum()

def with_reference(old_log_prob, log_prob, advantages, response_mask, ref_log_prob):
    losses = -advantages * (log_prob - old_log_prob).exp() + 0.25 * (log_prob - ref_log_prob) ** 2
    return losses[response_mask].mean()

def noisy(log_prob, response_mask):
    return (log_prob * torch.randn_like(log_prob))[response_mask].mean()

def by_token(log_prob):
    return log_prob, {}

def constant(log_prob):
    return log_prob.detach().mean(), {}

def needs_a_key(log_prob, config):
    return log_prob.mean() * config.policy_loss.beta, {}

def needs_more(log_prob, old_log_prob, advantages, response_mask, loss_agg_mode, config, teacher):
    pass

def centred(token_level_rewards, response_mask, index, config, norm_adv_by_std_in_grpo=True, **others):
    scores = token_level_rewards.sum(dim=1)
    means = torch.stack([scores[torch.from_numpy(index == group)].mean() for group in index])
    advantages = (scores - means)[:, None] * response_mask * config.get("factor", 1)
    return advantages, advantages

def by_response(token_level_rewards):
    return token_level_rewards.sum(dim=1), None

def varied(values):
    return len(set(values)) > 1

def long_enough(lengths, responses, details, ground_truth, config):
    assert ground_truth == "a" and [len(text.split()) for text in responses] == [one["words"] for one in details]
    return min(lengths) >= copy.deepcopy(config).least

def forgets(scores):
    max(scores)
"""
SAMPLING = "loss.policy=importance_sampling"


def with_idea(workspace):
    (workspace.folder / "idea.py").write_text(IDEA)
    return workspace


@pytest.fixture(scope="module")
def train(tmp_path_factory, model_folder):
    return cache(with_idea(Workspace(tmp_path_factory.mktemp("own"), model_folder)).train)


@pytest.fixture
def project(workspace):
    return with_idea(workspace)


def assert_alike(first, second):
    assert_close(first.weights, second.weights, rtol=0, atol=5e-5)


def test_a_loss_trains_as_the_built_in_one_and_reports_its_metrics(train):
    run = train("loss.policy=idea.py:plain")
    assert_alike(run, train(SAMPLING))
    assert run.metric("actor/pg_loss") == pytest.approx(train(SAMPLING).metric("actor/pg_loss"), abs=1e-5)
    assert (run.metric("actor/rows"), run.metric("actor/own_lr")) == ([4.5, 4.5], [7, 7])
    digest = hashlib.sha256(IDEA.encode()).hexdigest()
    assert run.manifest["own_code"] == {"loss.policy": {"function": "idea.py:plain", "sha256": digest}}


def test_the_flags_name_a_loss_and_its_keys(project, train):
    options = ["--json", "--loss", "idea.py:plain", "--loss-config", '{"scale": 3, "scael": "1"}']
    result = project.invoke(options=options)
    run = Run(Path(json.loads(result.stdout)["path"]))
    assert run.manifest["recipe"]["loss"]["config"] == {"scale": 3, "scael": "1"}
    assert run.metric("actor/scale") == [3, 3]
    assert "did not read `loss.config.scael` on" in result.stderr
    assert "micro-batches" not in result.stderr


def test_a_loss_of_an_old_release_runs_and_the_trial_says_that_it_takes_a_mean_of_its_own(project, train):
    result = project.invoke("loss.policy=idea.py:of_an_old_release", options=["--json"])
    assert "in verl its result can depend on the micro-batches" in " ".join(result.stderr.split())
    run = Run(Path(json.loads(result.stdout)["path"]))
    assert_alike(run, train(SAMPLING))
    assert run.metric("actor/pg_clipfrac_lower") == [0.75, 0.75]


def test_no_loss_depends_on_the_micro_batches(train):
    loss = "loss.policy=idea.py:across_responses"
    assert_alike(train(loss, "placement.micro_batch_tokens=1"), train(loss))
    assert min(train(loss).metric("actor/grad_norm")) > 0.01


@pytest.mark.slow
def test_a_loss_can_learn_through_the_entropy_and_read_the_reference(train):
    assert_alike(train("loss.policy=idea.py:with_entropy"), train(SAMPLING, "loss.entropy_coef=0.3"))
    own = train("loss.policy=idea.py:with_reference", "kl.in_loss={coef: 0.0, estimator: k3}")
    assert_alike(own, train(SAMPLING, "kl.in_loss={coef: 0.5, estimator: k2}"))


def test_only_the_policys_tokens_get_a_gradient_even_if_the_loss_ignores_the_mask(project):
    Path("all.py").write_text("def loss(log_prob):\n    return log_prob.sum(), {}\n")
    loss, mask = OwnLoss(load_recipe("recipe.yaml", ["loss.policy=all.py:loss"])), torch.tensor([[1, 0, 0, 1]]).bool()
    columns = {"mask": mask, **dict.fromkeys(("logprobs", "old_logprobs", "entropy"), -torch.ones(1, 4))}
    assert loss.gradients(columns, Totals(2, 1, 4), 0)[0]["logprob_gradients"].tolist() == [[1, 0, 0, 1]]


def test_an_estimator_gets_the_groups_and_its_keys(train):
    built_in = train("advantage.divide_by_std=false").column("advantages", "advantage")[:9]
    own = train("advantage={estimator: 'idea.py:centred', config: {factor: 2}}").column("advantages", "advantage")
    assert own[:9] == pytest.approx([2 * value for value in built_in], abs=1e-6)


def test_the_trial_says_that_a_setting_does_not_reach_a_parameter_with_a_default(project):
    result = project.invoke(
        "advantage={estimator: 'idea.py:centred', divide_by_std: false}", "schedule.max_iterations=1"
    )
    assert "`advantage.divide_by_std` does not replace the default" in " ".join(result.stderr.split())


def test_a_filter_chooses_the_groups(train):
    binary = "reward.function=reward.py:ends_with_a"
    own, built_in = (
        train(binary, f"filter={{keep: '{keep}', max_draws: 99}}") for keep in ("idea.py:varied", "varied")
    )
    assert own.log("trajectories") == built_in.log("trajectories")
    assert sum(own.metric("train/filtered_groups")) > 0
    run = train("reward.function=reward.py:detailed", "filter={keep: 'idea.py:long_enough', config: {least: 6}}")
    assert set(run.column("trajectories", "response_length")) == {6}
    assert sum(run.metric("train/filtered_groups")) > 0


def test_a_filter_must_answer(project):
    assert "`forgets` returned None for the responses to" in project.invoke("filter.keep=idea.py:forgets").stderr


def test_a_resumed_run_draws_the_same_and_says_that_the_code_has_changed(project):
    run = project.train("loss.policy=idea.py:noisy", "checkpoints.every=1")
    before = run.outcome()
    Path("idea.py").write_text(IDEA + "\n# edited\n")
    result = run_verlc("train", "--resume-from", str(run.folder / "checkpoints/step-000002"))
    assert "the code of `loss.policy` has changed" in result.stderr
    assert run.outcome() == before


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("loss.policy=absent.py:f", "set `loss.policy` to FILE.py:NAME"),
        ("loss.policy=idea.py:plaim", "did you mean `plain`?"),
        ("loss.policy=idea.py", "your own function is FILE.py:NAME"),
        ("loss.policy=idea.py:by_token", "returned a loss of the shape (8, 6)"),
        ("loss.policy=idea.py:constant", "has no gradient"),
        ("loss.policy=idea.py:needs_a_key", "set `loss.config.policy_loss.beta` in the recipe"),
        ("loss.policy=idea.py:needs_more", "needs the argument `teacher`"),
        ("loss.policy=idea.py:with_reference", "the job has no reference policy"),
        ("loss.config.beta=1", "only your own code reads `config`"),
        ("advantage.estimator=idea.py:by_response", "returned a tensor of the shape (12,), None"),
        ("loss.policy=idea.py:noisy correction.weights.level=token", "`correction.weights` would have no effect"),
    ],
)
def test_a_fault_is_found_before_the_run_starts(project, setting, message):
    assert message in " ".join(project.refusal(*setting.split()).split())


def test_code_that_needs_verl_says_how_to_install_it(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "verl", None)
    Path("idea.py").write_text("import torch\nimport verl\n")
    message = " ".join(project.refusal("loss.policy=idea.py:plain").split())
    assert "idea.py:2: `loss.policy` cannot be loaded" in message
    assert INSTALL_VERL in message


def test_one_file_of_a_package_may_register_all_its_functions(project, installed_verl, train):
    Path("project/ideas").mkdir(parents=True)
    for file, text in {
        "__init__.py": "",
        "ideas/__init__.py": "",
        "base.py": IDEA + Path("reward.py").read_text(),
        "ideas/all.py": """
from verl.trainer.ppo.core_algos import register_adv_est, register_policy_loss
from verl.workers.config import ActorConfig
from ..base import centred, compute_score, plain

@register_policy_loss("mine")
def loss(**arguments):
    assert isinstance(arguments["config"], ActorConfig)
    return plain(**arguments)

@register_adv_est("mine")
def estimator(**arguments):
    return centred(**arguments)
""",
    }.items():
        Path("project", file).write_text(text)
    names = {"loss.policy": "loss", "advantage.estimator": "estimator", "reward.function": "compute_score"}
    run = project.train(*(f"{key}=project/ideas/all.py:{name}" for key, name in names.items()))
    assert_alike(run, train(SAMPLING, "advantage.divide_by_std=false"))


def test_the_guides_code_trains_without_a_warning(project):
    page = (ROOT / "docs/guides/own-code.md").read_text()
    Path("idea.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    job = (
        "advantage.estimator=idea.py:against_the_best",
        "filter={keep: 'idea.py:mixed_and_short', config: {longest: 7}}",
    )
    result = project.invoke(*job, options=["--loss", "idea.py:damped", "--loss-config", '{"beta": 2}', "--run-id=r"])
    assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
    assert 0 < project.run("r").metric("actor/weight")[0] < 1
    assert max(project.run("r").column("advantages", "advantage")) == 0
    assert INSTALL_VERL in page
