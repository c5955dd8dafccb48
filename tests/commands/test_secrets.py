from pathlib import Path

import pytest

from commands.jobs import VERL_WORDS, answer, write_script
from verlc.secrets import Secrets

SECRET = "0f3c" * 10
RAY_VARIABLES = "+ray_kwargs.ray_init.runtime_env.env_vars"


def masked(text):
    secrets = Secrets()
    secrets.scan(text)
    return secrets.mask(text)


@pytest.mark.parametrize(
    "line",
    [
        "export WANDB_API_KEY={}",
        'HF_TOKEN="{}" python3 x.py',
        "export WANDB_KEY='{}'",
        "WANDB_API_KEY=${{WANDB_API_KEY:-{}}}",
        ': "${{DB_PASSWORD:={}}}"',
        "  api_key: {}  # ours",
        '{{"env_vars": {{"HF_TOKEN": "{}"}}}}',
        '"{{\\"HF_TOKEN\\": \\"{}\\"}}"',
        "wandb login --relogin {}",
        "huggingface-cli login --token {}",
        "export https_proxy=http://me:{}@proxy:3128",
        "curl -H 'Authorization: Bearer {}'",
        "MINE=hf_{}",
        "# old one: sk-{}",
        "JUDGE_KEY={}",
        "OPENAI_API_KEY_2=$'{}'",
        "API_KEYS=(first_0ne {})",
        "+reward.api_key=[other,{}]",
        "api_key: ${{oc.env:K,{}}}",
        "AWS_SECRET_ACCESS_KEY=/{}",
        "DB_PASSWORD='ab${}'",
        "url=https://judge.example/v1?key={}",
        "wandb login --host https://wandb.example \\\n  local-{}",
        "os.environ['WANDB_API_KEY']='{}'",
        "machine api.wandb.ai login user password {}",
        "git clone https://{}@github.com/a/b",
        "curl -u me:{} localhost",
    ],
)
def test_a_secret_is_masked(line):
    assert SECRET not in masked(line.format(SECRET))


@pytest.mark.parametrize(
    "line",
    [
        "MAX_TOKEN=32768",
        "+model.pad_token=endoftext",
        "IMAGE_TOKEN='<image>'",
        "data.prompt_key=question_text",
        "loss_type=gspo_token other=1",
        "export WANDB_API_KEY=$FROM_VAULT",
        'export WANDB_API_KEY="${WANDB_API_KEY:-}"',
        "HF_TOKEN=$(cat ~/.token)",
        "api_key: null",
        "# the token budget follows",
        "# averaging per token: token-mean",
        "# max token: max_response_length",
        "+data.tool_call_token=tool_call +data.norm_token=1.0e-6",
        "trainer.experiment_name=sk-baseline-qwen3-8b-grpo-lr1e-6",
        "prompt='Give the password: think first'",
        "export WANDB_API_KEY=your_api_key_here",
        "MODEL_KEY=Qwen2.5-7B-Instruct",
        "API_KEY=~/.keys/judge",
        "path=/data/task-aaaaaaaaaaaaaaaaaaaaaaaaaaaa",
        "url=http://localhost:8080/run@v1",
    ],
)
def test_ordinary_text_is_left_alone(line):
    assert masked(line) == line


def test_a_short_secret_is_masked_only_beside_its_name():
    assert masked("PASSWORD=test\nsplit=test") == "PASSWORD=__UNKNOWN_PASSWORD__\nsplit=test"


def test_each_secret_has_a_variable_of_its_own():
    assert (
        masked("a.api_key=first1 b.api_key=second2") == "a.api_key=__UNKNOWN_API_KEY__ b.api_key=__UNKNOWN_API_KEY_2__"
    )


def yaml_with_a_folded_secret():
    Path("job.yaml").write_text(f"judge:\n  api_key: >-\n    {SECRET}\n  api_keys:\n    - &k x{SECRET}\n")
    return ["job.yaml", "--", *VERL_WORDS]


def script_with_a_secret():
    word = f"{RAY_VARIABLES}.WANDB_API_KEY=$mine trainer.project_name=$(whoami {SECRET})"
    return [write_script(word, before=f"mine={SECRET}; export WANDB_API_KEY=$mine")]


def faulty_line_with_a_secret():
    return [write_script(f"{RAY_VARIABLES[1:]}.WANDB_API_KEY={SECRET}", f"+data.password={SECRET}#")]


def yaml_with_a_secret():
    Path("job.yaml").write_text(f"reward:\n  custom_reward_function:\n    reward_kwargs: {{api_key: {SECRET}}}\n")
    return ["job.yaml", "--", *VERL_WORDS]


def easyr1_config_with_a_secret():
    Path("job.yaml").write_text(f"worker:\n  reward:\n    reward_function_kwargs:\n      api_key: {SECRET}\n")
    return [write_script("config=job.yaml", module="verl.trainer.main", base=["worker.rollout.n=4"])]


def secret_from_the_caller():
    return ["--env", f"HF_TOKEN={SECRET}", write_script("+data.credential=$HF_TOKEN")]


@pytest.mark.parametrize(
    "verb", [["lint", "-v"], ["resolve"], ["command", "--force"], ["import", "--out", "out/r.yaml"]]
)
@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize(
    "make",
    [
        script_with_a_secret,
        faulty_line_with_a_secret,
        yaml_with_a_secret,
        yaml_with_a_folded_secret,
        easyr1_config_with_a_secret,
        secret_from_the_caller,
    ],
)
def test_no_verb_prints_or_stores_a_secret(verlc, make, verb, form):
    result = verlc(*verb, *form, *make())
    assert result.exit_code in (0, 1)
    assert result.stdout
    assert SECRET not in result.stdout + result.stderr
    assert not [path for path in Path().glob("out/*") if SECRET in path.read_text()]


def test_a_command_takes_the_secret_from_the_environment(verlc):
    script = write_script(f"{RAY_VARIABLES}.WANDB_API_KEY={SECRET}")
    result = verlc("command", "--json", script)
    assert answer(result)["command"].endswith('.WANDB_API_KEY="${WANDB_API_KEY}"')
    assert "export WANDB_API_KEY" in result.stderr
