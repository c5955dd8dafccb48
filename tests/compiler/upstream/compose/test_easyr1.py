"""EasyR1's config file, its derived keys and paths, and what a user is told."""

import pytest

from tests.compiler.upstream.compose.launching import easyr1, write
from verlc.core.source import Position
from verlc.frontend.launch import Analysis, Environment, Launch, Word
from verlc.upstream.compose import compose
from verlc.upstream.profiles import Profile, load_profile

UNKNOWN = "__UNKNOWN_X__"


@pytest.fixture
def project(tmp_path):
    config = "algorithm:\n  kl_coef: 1e-2\nworker:\n  rollout:\n    n: '5'\n"
    return write(tmp_path, {"job.yaml": config, "reward.py": "", "model/config.json": "{}"})


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        (["+trainer.max_steps=1"], "prefixed-key", "write `trainer.max_steps=VALUE`"),
        (["--trainer.max_steps", "1"], "prefixed-key", "write `trainer.max_steps=VALUE`"),
        (["trainer.max_stesp=1"], "unknown-key", "did you mean `trainer.max_steps`?"),
        (["data.train_batch_size=1"], "unknown-key", "did you mean `data.rollout_batch_size`?"),
        (["worker.rollout.n=4.0"], "wrong-type", "write `4`"),
        (["trainer.logger=console"], "wrong-type", "square brackets"),
        (["trainer.logger=[a,", "b]"], "split-value", "quote the whole word"),
        (["trainer.project_name=*a"], "override-syntax", "pass text as"),
        (["worker.rollout.val_override_config.n=???"], "wrong-type", "give it a value"),
    ],
)
def test_one_mistake_gives_one_diagnostic_with_its_remedy(words, code, advice):
    outcome = easyr1(*words, "data.seed=7")
    assert (outcome.only.code, outcome.only.position.line) == (code, 1)
    assert advice in outcome.only.help
    assert outcome.config.values["data.seed"] == 7


def test_words_win_over_the_file_and_derived_keys_over_both(project):
    words = ("worker.actor.kl_coef=9", "data.max_prompt_length=64")
    config = easyr1(*words, "config=job.yaml", directory=project).config
    assert config.values == easyr1(*words, document=project / "job.yaml", directory=project).config.values
    assert (config.values["worker.rollout.n"], config.origins["worker.rollout.n"].position.line) == (5, 5)
    assert config.values["worker.rollout.prompt_length"] == 64
    assert config.values["worker.actor.kl_coef"] == 0.01
    assert config.origins["worker.actor.kl_coef"][:3] == ("derived", None, ("algorithm.kl_coef",))
    assert easyr1("config=job.yaml", "worker.rollout.n=2", directory=project).config.values["worker.rollout.n"] == 2


def test_every_fault_of_a_file_is_found(project):
    write(project, {"bad.yaml": "data:\n  sede: 1\n  shuffle: maybe\nworkers:\n  a: 1\n  b: 2\n"})
    found = easyr1("config=bad.yaml", directory=project).analysis.diagnostics
    assert [(each.code, each.position.line) for each in found] == [
        ("unknown-key", 2),
        ("wrong-type", 3),
        ("unknown-key", 4),
    ]


def test_paths_become_absolute(project):
    words = ["worker.actor.model.model_path=model", "worker.reward.reward_function=./reward.py:score"]
    values = easyr1(*words, "worker.critic.model.model_path=org/hub", directory=project).config.values
    assert values["worker.actor.model.tokenizer_path"] == f"{project}/model"
    assert values["worker.critic.model.tokenizer_path"] == "org/hub"
    assert values["worker.reward.reward_function"] == f"{project}/reward.py"
    assert values["worker.reward.reward_function_name"] == "score"
    assert values["trainer.save_checkpoint_path"] == f"{project}/checkpoints/easy_r1/demo"


@pytest.mark.parametrize("folder", [".", "absent", "{}"])
def test_a_missing_path_is_dropped_with_a_warning(project, folder):
    outcome = easyr1(f"data.format_prompt={folder.format(project)}/x.jinja", directory=project)
    assert (outcome.only.code, outcome.config.values["data.format_prompt"]) == ("path-dropped", None)
    assert "bare prompts" in outcome.only.message


@pytest.mark.parametrize(("path", "directory"), [("/no/cluster/x.jinja", None), ("x.jinja", "/no/cluster")])
def test_a_cluster_path_is_kept_as_an_assumption(path, directory):
    outcome = easyr1(f"data.format_prompt={path}", directory=directory)
    assert (outcome.codes, outcome.config.values["data.format_prompt"]) == ([], "/no/cluster/x.jinja")
    assert len(outcome.analysis.assumptions) == 1


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("absent.yaml", "config-not-found"),
        ("", "config-not-found"),
        ("model", "config-not-found"),
        ("/no/cluster/job.yaml", "config-unseen"),
        (f"{UNKNOWN}/job.yaml", "config-unseen"),
    ],
)
def test_without_its_config_file_only_the_words_are_checked(project, name, code):
    outcome = easyr1(f"config={name}", "data.sede=1", directory=project)
    assert (outcome.codes, outcome.config) == ([code, "unknown-key"], None)


@pytest.mark.parametrize("key", ["worker.rollout.n", "data.shuffle", "trainer.logger", "data.format_prompt"])
def test_an_unknown_passes_conversion(key):
    outcome = easyr1(f"{key}={UNKNOWN}", UNKNOWN)
    assert (outcome.codes, outcome.config.values[key], outcome.config.partial) == ([], UNKNOWN, True)


@pytest.mark.parametrize(("code", "codes"), [("exists(self.format_prompt)", ["path-dropped"]), ("", [])])
def test_an_early_fork_takes_the_prompt_as_text(project, code, codes):
    write(project, {"verl/trainer/config.py": code})
    base = load_profile("easyr1-0.3.2")
    fork = Profile("fork", base.folder, {}, base, project)
    analysis = Analysis()
    words = (Word("data.format_prompt=Think first.", Position("run.sh", 1, 1)),)
    compose(Launch(base.module, words, Environment(), str(project)), fork, analysis)
    assert [found.code for found in analysis.diagnostics] == codes
