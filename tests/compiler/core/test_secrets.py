from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer, write_script
from verlc.core import credentials
from verlc.core.redaction import redact
from verlc.core.secrets import Secrets, without_secrets
from verlc.lint.job import load_job
from verlc.tools.importing.copies import storable_copy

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
        "headers={{Authorization:'Basic {}=='}}",
        'curl -H "Proxy-Authorization: Token {}"',
        "url='https://x.invalid/d?sv=2021&sig={}%3D'",
        "url='https://x.invalid/d?X-Amz-Signature={}&b=1'",
        "export OSS_SK={}",
        "GEMINI=AIza{}",
        "x=glpat-{}",
        "x=xoxb-12-{}",
        "url=https://judge.invalid/api/score?code={}",
        "Incorrect API key provided: {}",
        "-----BEGIN RSA PRIVATE KEY-----\nMIIE{}\n-----END RSA PRIVATE KEY-----",
        "echo {} | docker login -u me --password-stdin",
        "docker login -u me -p {}",
        "https_proxy=http://me:pa@ss@{}@proxy:3128",
        "https_proxy=http://me@example.invalid:a/{}@proxy:3128",
        "https_proxy=http://me:pa\\${}@proxy:3128",
        "DB_PASSWORD=ab\\${}",
        'DB_PASSWORD="ab\\$c\\"{}"',
    ],
)
def test_a_secret_is_masked(line):
    assert SECRET not in masked(line.format(SECRET))


@pytest.mark.parametrize(
    "line",
    [
        "MAX_TOKEN=32768",
        'headers = {"Authorization": "Bearer " + key, "Accept": "text/plain"}',
        'curl -H "Authorization: Bearer $TOKEN"',
        "reward.signature=verl task=math mask=prompt",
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


def test_a_key_among_a_rewards_arguments_needs_no_telling_name():
    arguments = {"judge": "FAKE7Hq2Lm9Xv4Tn8Rw1Zc5Bd3", "model": "Qwen2-72B-Instruct-GPTQ-Int4", "commit": SECRET}
    masked = without_secrets({"reward": {"kwargs": arguments}})["reward"]["kwargs"]
    assert masked == {**arguments, "judge": "__UNKNOWN_JUDGE__"}


def test_a_message_loses_even_a_short_basic_login():
    assert "dTpw" not in redact("{'Authorization': 'Basic dTpwYXNz'}")


def test_a_short_secret_is_masked_only_beside_its_name():
    assert masked("PASSWORD=test\nsplit=test") == "PASSWORD=__UNKNOWN_PASSWORD__\nsplit=test"


def test_each_secret_has_a_variable_of_its_own():
    assert (
        masked("a.api_key=first1 b.api_key=second2") == "a.api_key=__UNKNOWN_API_KEY__ b.api_key=__UNKNOWN_API_KEY_2__"
    )


@pytest.mark.parametrize("unit", ["token=", "token=a1b2c3d4e5f6g{} ", "://a:", "curl -u ", "Authorization: Basic "])
def test_the_work_of_masking_grows_with_the_text(unit, monkeypatch):
    judge, judged = credentials.is_credential, []
    monkeypatch.setattr(
        credentials, "is_credential", lambda *given, **more: judged.append(given[1]) or judge(*given, **more)
    )
    text = "".join(map(unit.format, range(3000)))
    assert "a1b2c3" not in masked(text)
    assert sum(map(len, judged)) < 100 * len(text)


@pytest.mark.parametrize(
    "line",
    [
        "export STORAGE=hunter2",
        "mine=hunter2; theirs=$mine; ossutil config -k $theirs",
        "export LOGIN='pa$$'\"hunter2\"\\$hunter2",
        "printf '%s' hunter2 | vault-cli auth",
        "echo me:hunter2 > ~/.cred",
        "mysql -u me -phunter2",
        "aws configure set default.x hunter2",
        "tool unlock <<< hunter2",
        "cat > ~/.s3cfg <<END\nsomething = hunter2\nEND",
        "if true; then t=$(fetch --with hunter2); fi",
        "# was 9Zk41hunter2Lm0Qx7",
        "echo 'never ends\nhunter2",
    ],
)
def test_a_stored_script_withholds_what_its_launch_does_not_need(verlc, line):
    kept = "set -x\nexport VLLM_ATTENTION_BACKEND=XFORMERS\nmode=fast; mkdir -p logs\n[ $mode = fast ] && name=quick\n"
    script = Path(write_script("trainer.experiment_name=$name", before=kept))
    script.write_text((whole := script.read_text()) + f"\n{line}\n")
    copy = storable_copy(load_job(str(script)))
    assert copy.startswith(whole)
    assert "hunter2" not in copy


def test_an_import_stores_no_header_or_unnamed_key(verlc):
    kwargs = "+reward.custom_reward_function.reward_kwargs"
    words = [
        f"\"{kwargs}.headers={{Authorization:'Basic dTpwdw==',X-Judge:x{SECRET}}}\"",
        f"{RAY_VARIABLES}.OSS=y{SECRET}",
    ]
    script = write_script(*words, "reward.custom_reward_function.path=rw.py", before="tool unlock hunter2")
    verlc("import", script, "--out", "out/r.yaml")
    stored = "".join(path.read_text() for path in Path("out").iterdir())
    assert "Basic __UNKNOWN_AUTHORIZATION__" in Path("out/r.yaml").read_text()
    assert not [secret for secret in ("dTpwdw", SECRET, "hunter2") if secret in stored]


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


def test_a_faulty_recipe_is_quoted_without_its_secret(verlc):
    Path("r.yaml").write_text(f"recipe_format: 1\nreward: {{bogus: 1, kwargs: {{api_key: {SECRET}}}}}\n")
    for form in ([], ["--json"]):
        assert "api_key: ****" in verlc("validate", "r.yaml", *form).stdout


def test_a_command_takes_the_secret_from_the_environment(verlc):
    script = write_script(f"{RAY_VARIABLES}.WANDB_API_KEY={SECRET}")
    result = verlc("command", "--json", script)
    assert answer(result)["command"].endswith('.WANDB_API_KEY="${WANDB_API_KEY}"')
    assert "export WANDB_API_KEY" in result.stderr
