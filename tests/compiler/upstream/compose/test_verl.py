"""What a user is told about a verl launch, and what later stages are told about each value."""

import subprocess
import sys

import pytest
import yaml

from tests.compiler.upstream.compose.launching import verl, write
from verlc.core.source import COMMAND_LINE, Position
from verlc.core.unknown import is_unknown
from verlc.lint.job import load_job

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
UNKNOWN = "__UNKNOWN_X__"


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        (["data.max_resopnse_length=1"], "unknown-key", "did you mean `data.max_response_length`?"),
        ([f"{ROLLOUT}.limit_images=1"], "unknown-key", f"dataclass does take it: write `+{ROLLOUT}.limit_images="),
        (["data.apply_chat_template_kwargs.x=1"], "unknown-key", "added with a plus"),
        ([f"{ACTOR}.megatron.seed=1"], "unknown-key", "pass `model_engine=megatron`"),
        (["trainer.val_freq=1"], "unknown-key", "did you mean `trainer.test_freq`?"),
        (["~trainer.nnode"], "unknown-key", "did you mean `trainer.nnodes`?"),
        (["hydra.run.dirr=x"], "unknown-key", "did you mean `hydra.run.dir`?"),
        (["+trainer.nnodes=1"], "key-exists", "drop the `+`"),
        (["~data.seed"], "cannot-delete", "remove this word"),
        (["trainer.logger=a,b"], "sweep-without-multirun", "trainer.logger=[a,b]"),
        (["trainer.logger=[a,", "b,", "c]"], "split-value", "quote the whole word"),
        (["trainer.nnodes", "=", "2"], "split-value", "spaces around `=`"),
        ([""], "override-syntax", "empty variable"),
        (["trainer.logger.7=a"], "wrong-shape", "set the whole list"),
        (["trainer.project_name=é"], "override-syntax", "quote the value"),
        (['+data.x={"a":1}'], "override-syntax", "without quotes on its keys"),
        (["--trainer.nnodes", "2"], "unknown-flag", "no dashes"),
        (["trainer.nnodes=1", "-m", "data.seed=1"], "split-overrides", "move the flag"),
        (["model_engine=megatrn", f"{ACTOR}.megatron.seed=1"], "config-not-found", "did you mean `megatron`?"),
        (["actor=megatron_actor"], "config-group", f"`actor@{ACTOR}`"),
        (["data.seed=${trainer.nnode}"], "interpolation-key", "did you mean `${trainer.nnodes}`?"),
        (["data.seed=${SEED}"], "interpolation-key", "oc.env:SEED"),
        (["data.seed=${SEED:-1}"], "interpolation-resolver", "shell syntax"),
        (["data.seed=${env:SEED}"], "interpolation-resolver", "did you mean `oc.env`?"),
        (["trainer.project_name=${trainer.default_local_dir}"], "interpolation-cycle", "give one of these a value"),
        (["+a.x=${b}", "+b.y=${a}"], "interpolation-cycle", "give one of these a value"),
        (["~trainer.project_name"], "interpolation-key", "keep `trainer.project_name`"),
    ],
)
def test_one_mistake_gives_one_diagnostic_with_its_remedy(words, code, advice):
    outcome = verl(*words)
    assert outcome.only.code == code
    assert advice in outcome.only.help
    assert outcome.only.position.file == COMMAND_LINE
    assert outcome.config is not None


def test_every_fault_is_found_and_the_good_words_apply():
    outcome = verl("a(", "model_engine=x", f"{ACTOR}.use_dynamic_bsx=true", "+trainer.nnodes=2", "data.seed=5")
    assert sorted(found.position.line for found in outcome.analysis.diagnostics) == [1, 2, 3, 4]
    assert outcome.config.values["data.seed"] == 5
    followers = {f"{ACTOR}.use_dynamic_bsz", f"{ROLLOUT}.log_prob_use_dynamic_bsz", "trainer.nnodes"}
    assert followers <= outcome.config.doubtful
    assert "data.seed" not in outcome.config.doubtful


def test_a_position_is_narrowed_to_the_key_or_the_character():
    assert verl("trainer.nope=1").only.position == Position(COMMAND_LINE, 1, 1, 12)
    assert verl("trainer.project_name=a#b").only.position == Position(COMMAND_LINE, 1, 23, 1)


def test_origins_and_settings():
    words = [
        "model_engine=dp",
        f"{ACTOR}={{use_dynamic_bsz:true}}",
        "+mine.a=1",
        "trainer.logger.0=x",
        "~trainer.device",
    ]
    config = verl(*words).config
    assert [(setting.key, setting.value, setting.action) for setting in config.settings] == [
        ("model_engine", "dp", "group"),
        (f"{ACTOR}.use_dynamic_bsz", True, "set"),
        ("mine.a", 1, "add"),
        ("trainer.logger", ["x", "wandb"], "set"),
        ("trainer.device", None, "delete"),
    ]
    assert config.origins.keys() == config.values.keys()
    assert (config.origins["mine.a"].kind, config.origins["mine.a"].position.line) == ("override", 3)
    assert config.origins[f"{ROLLOUT}.log_prob_use_dynamic_bsz"][:3] == ("default", None, (f"{ACTOR}.use_dynamic_bsz",))


def test_one_launch_leaves_no_trace_in_the_next():
    before = verl().verdict
    verl("trainer.logger.0=x", "+data.apply_chat_template_kwargs.a=1", "~trainer.device")
    assert verl().verdict == before


@pytest.mark.parametrize(
    "word",
    [
        f"trainer.nnodes={UNKNOWN}",
        f"trainer.logger=[a]{UNKNOWN}",
        f"trainer.nnodes=int({UNKNOWN})",
        f"data={UNKNOWN}",
        f"{ACTOR}.optim={UNKNOWN}",
        f"+data.x={{{UNKNOWN}}}",
        f"data.seed=${{data.{UNKNOWN}}}",
        f"~trainer.nnodes={UNKNOWN}",
    ],
)
def test_an_unknown_value_passes(word):
    outcome = verl(word)
    assert outcome.codes == []
    assert f"{ACTOR}.optim.lr" in outcome.config.values


@pytest.mark.parametrize("word", [UNKNOWN, f"data.{UNKNOWN}=1", f"--{UNKNOWN}", f"model_engine={UNKNOWN}"])
def test_an_unknown_word_could_choose_the_engine_but_excuses_no_typo(word):
    outcome = verl(word, f"{ACTOR}.megatron.seed=1", "trainer.nnode=1")
    assert outcome.config.partial
    assert outcome.only.keys == ("trainer.nnode",)


def test_variables_come_from_the_launch(monkeypatch):
    monkeypatch.setenv("A", "this process")
    words = ["+a=${oc.env:A}", "+b=${oc.env:B,x}", "+c=${oc.env:C}", "+d=${now:%Y}"]
    outcome = verl(*words, variables={"C": "3"}, complete=False)
    values, unknowns = outcome.config.values, outcome.analysis.unknowns
    assert (unknowns[values["a"]], values["b"], values["c"], unknowns[values["d"]]) == ("${A}", "x", "3", "$(date +%Y)")
    (assumption,) = outcome.analysis.assumptions
    assert (assumption.message, assumption.position.line) == ("`B` is taken to be unset, so `b` uses its default", 2)
    assert verl(*words, variables={"C": "3"}).only.keys == ("a", "A")


def test_a_multirun_is_checked_at_its_first_point():
    outcome = verl("-m", "data.seed=3,4", "trainer.nnodes=range(2,9)", "model_engine=veomni,dp", "+x=interval(0,1)")
    values = outcome.config.values
    assert (values["data.seed"], values["trainer.nnodes"], values["model_engine"]) == (3, 2, "veomni")
    assert is_unknown(values["x"])
    assert (outcome.codes, len(outcome.analysis.assumptions)) == ([], 3)


def test_a_flag_that_only_prints_is_a_warning():
    assert verl("--cfg", "job").codes == ["no-training"]


@pytest.mark.parametrize(
    "words",
    [
        ["--config-path=/no/such/cluster", "--config-name=mine"],
        ["--config-path=../../recipe/config"],
        ["--config-path=pkg://my.configs"],
        [f"--config-path={UNKNOWN}/config"],
        [f"--config-name={UNKNOWN}"],
        ["--config-dir=/no/such/cluster", "--config-name=mine"],
        ["hydra.searchpath=[pkg://my.configs]", "model_engine=mine"],
    ],
)
def test_a_config_out_of_sight_is_one_warning(words, tmp_path):
    outcome = verl(*words, "my.key=1", directory=tmp_path)
    assert (outcome.only.code, outcome.only.severity, outcome.config) == ("config-unseen", "warning", None)


def test_a_config_that_is_certainly_absent_is_an_error(tmp_path):
    write(
        tmp_path,
        {"verl/trainer/config/beside.yaml": "defaults: [ppo_trainer]", "conf/my.yaml": "defaults: [ppo_trainer]"},
    )
    assert verl("-cn", "beside", directory=tmp_path).codes == []
    assert verl("-cn", "ppo_traner").only.help == "did you mean `ppo_trainer`?"
    assert "`verl/trainer`" in verl("-cp", "conf", "-cn", "my", directory=tmp_path).only.message
    assert "pkg://verl.trainer.config" in verl("-cp", f"{tmp_path}/conf", "-cn", "my").only.help


def with_document(tmp_path, text, *words):
    return verl(*words, document=write(tmp_path, {"job.yaml": text}) / "job.yaml")


def test_a_partial_file_is_laid_over_the_defaults(tmp_path):
    outcome = with_document(tmp_path, "trainer:\n  nnodes: 2\n  totl_epochs: 1\n  mine: 1\n", "data.seed=1")
    config = outcome.config
    assert [setting.action for setting in config.settings] == ["set", "add", "add", "set"]
    assert config.values[f"{ROLLOUT}.n"] == 1
    assert (config.origins["trainer.nnodes"].kind, config.origins["trainer.nnodes"].position.line) == ("file", 2)
    assert (outcome.only.code, outcome.only.position.line) == ("misspelt-file-key", 3)
    assert outcome.only.help == "did you mean `trainer.total_epochs`?"


def test_a_files_keys_show_its_engine(tmp_path):
    wanted = verl("model_engine=megatron")
    tree = {key: value for key, value in wanted.config.tree.items() if key != "model_engine"}
    outcome = with_document(tmp_path, yaml.safe_dump(tree, sort_keys=False))
    assert outcome.verdict == wanted.verdict
    assert {setting.action for setting in outcome.config.settings} == {"set"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("a: 1\na: 2", "yaml-duplicate-key"),
        ("- a", "wrong-shape"),
        ("trainer: [a]", "wrong-shape"),
        ("defaults: ppo_trainer", "defaults-list"),
        ("defaults: [{a: 1}]", "defaults-list"),
        ("defaults: [loop]", "defaults-list"),
        ("defaults: [ppo_traner]", "config-not-found"),
        ("a: ${b", "interpolation-syntax"),
    ],
)
def test_a_faulty_file(tmp_path, text, code):
    write(tmp_path, {"loop.yaml": "defaults: [loop]"})
    diagnostic = with_document(tmp_path, text).only
    assert diagnostic.code == code
    assert diagnostic.position.file.endswith(".yaml")


@pytest.mark.parametrize(
    ("link", "count"),
    [("${a%d}${a%d}", 60), ("['${a%d}', '${a%d}']", 60), ("{x: '${a%d}', y: %d}", 500), ("${a%d}%d", 500)],
)
def test_interpolation_limits(tmp_path, link, count):
    text = "".join(f"a{n}: {link % (n + 1, n + 1)}\n" for n in range(count)) + f"a{count}: end"
    assert with_document(tmp_path, text).codes == ["interpolation-limit"]


def test_a_common_launch_imports_no_heavy_library():
    script = """if True:
        import sys
        from verlc.upstream.compose import compose
        from verlc.frontend.launch import Analysis, Environment, Launch, Word
        from verlc.upstream.profiles import load_profile
        from verlc.core.source import Position

        for engine in ("dp", "megatron", "veomni", "torchtitan", "mindspeed"):
            texts = (f"model_engine={engine}", "trainer.logger=['a', b]", "+a={b:${oc.env:X,1}}", "data.nope=1")
            words = tuple(Word(text, Position("", 1, 1)) for text in texts)
            launch = Launch("verl.trainer.main_ppo", words, Environment(), "/")
            assert compose(launch, load_profile("verl-0.9.0"), Analysis()).values["a.b"] == "1"
        print(*{"yaml", "omegaconf", "hydra"} & set(sys.modules))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""


def test_sections_cannot_be_doubled_without_end():
    links = [(f"+a{n + 1}={{p:${{a{n}}},q:${{a{n}}}}}", f"+a{n + 1}={{p:{{}},q:{{}}}}") for n in range(40)]
    assert "interpolation-limit" in verl("+a0={x:1}", *(word for pair in links for word in pair)).codes


def test_a_config_of_absurd_depth_is_refused():
    assert verl(f"+optim@{'.'.join('a' * 3000)}=fsdp").codes == ["config-limit"]


def test_a_message_stays_one_short_line():
    message = verl("-cn", "a\n" + "b" * 5000).only.message
    assert message.startswith("there is no config `a\\nbbb")
    assert len(message) < 200


def test_a_space_after_a_backslash_is_reported_once(tmp_path):
    write(tmp_path, {"job.sh": "python3 -m verl.trainer.main_ppo \\ \n  data.seed=1\n"})
    assert [error.code for error in load_job(str(tmp_path / "job.sh")).load_errors] == ["broken-continuation"]
