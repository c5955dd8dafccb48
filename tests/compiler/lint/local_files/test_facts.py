"""What conditions read besides the config."""

import random

import pytest
from packaging.specifiers import SpecifierSet

from tests.compiler.lint.local_files.jobs import QWEN, QWEN_VL, VERL_ROW, config_for, write, write_rows
from verlc.assets.versions import Versions, in_installs
from verlc.frontend.launch import Environment
from verlc.lint.expression import holds
from verlc.lint.view import View


def answer(condition, words="", before="", **options):
    return holds(condition, View(config_for("verl-0.9.0", words, before, **options)))


@pytest.mark.parametrize(
    "fact",
    ["hf.model_type", "job.moe", "job.template_tools", "job.rows", "job.resume_step", "env.X", "version.ray > '2'"],
)
def test_a_fact_is_unknown_without_its_source(fact):
    assert answer(fact) is None


def test_the_models_config_is_read_with_its_overrides():
    write("model/config.json", QWEN_VL)
    assert answer("job.vision and not job.moe and hf.vision_config.patch_size == 14 and hf.absent is None")
    assert answer("hf.num_attention_heads - 1 == 27")
    assert answer("job.experts == 8", "+@model.override_config.num_experts=8")


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("Qwen/Qwen3-8B", "qwen3"),
        ("/models/qwen3-8b-sft", "qwen3"),
        ("$ROOT/Qwen3-30B-A3B-Base", "qwen3_moe"),
        ("/hub/models--Qwen--Qwen2.5-VL-7B-Instruct/snapshots/ab12", "qwen2_5_vl"),
        ("/models/Qwen3-8B/critic", None),
        ("/models/my-Qwen3-8B", None),
        ("Qwen/Qwen2-57B-A14B", None),
    ],
)
def test_a_well_known_name_gives_the_family(path, kind):
    assert answer(f"hf.model_type == '{kind}'", f"@model.path={path}") is (kind and True)
    assert answer("hf.absent is None", f"@model.path={path}") is None


def test_local_files_outrank_the_name():
    write("Qwen3-8B/config.json", QWEN)
    assert answer("hf.model_type == 'qwen2'", "@model.path=./Qwen3-8B")


def test_the_template_is_the_jobs_own_or_the_tokenizers():
    write("model/config.json", QWEN)
    write("model/tokenizer_config.json", {})
    assert answer("job.has_template") is False
    write("model/tokenizer_config.json", {"chat_template": "{{ messages }}"})
    assert answer("job.template_tools") is False
    assert answer("job.template_tools", "\"actor_rollout_ref.model.custom_chat_template='{{tools}}'\"")
    write("model/chat_template.jinja", "{{ tools }}{{ enable_thinking }}<tool_call><function=")
    assert answer("job.template_tools and job.template_thinking_switch and job.tool_format == 'qwen3_coder'")


def test_rows_and_columns_need_every_file():
    write_rows("a.parquet", [VERL_ROW] * 3)
    assert answer("job.rows == 6 and 'prompt' in job.columns", "data.train_files=[a.parquet,a.parquet]")
    assert answer("job.rows", "data.train_files=[a.parquet,/cluster/b.parquet]") is None


def test_a_variable_is_what_the_workers_get():
    ray = "+ray_kwargs.ray_init.runtime_env.env_vars.X=ray"
    assert answer("env.X == 'shell' and length(env.X) == 5", before="export X=shell")
    assert answer("env.X == 'ray'", ray, "export X=shell")
    assert answer("env.X is None", environment=Environment(complete=True))


@pytest.mark.parametrize(
    ("before", "is_old"),
    [
        ("pip install vllm==0.10.2", True),
        ("python -m pip install -U \\\n  'vllm[audio] >= 0.11, <0.13'", False),
        ("uv pip install vllm~=0.10.1", True),
        ("pip install 'vllm>=0.8'", None),
        ("pip install vllm==$V", None),
        ("pip install vllm-ascend==0.9.1", None),
        ("# pip install vllm==0.9.1", None),
        ("pip install vllm==0.9.1; pip install -U vllm", None),
        ("IMAGE=verlai/verl:vllm011.latest", False),
        ("#SBATCH --container-image=verlai/verl:app-verl0.5-transformers4.55.4-vllm0.10.0-mcore0.13.0", True),
    ],
)
def test_versions_come_from_the_script(before, is_old):
    assert answer("version.vllm < '0.11'", before=before) is is_old


def test_a_lock_outranks_lists_and_lists_must_agree():
    write("requirements.txt", "\ufeffRay[default]==2.40.0\r\n")
    assert answer("version.ray == '2.40'")
    write("requirements-npu.txt", "ray\n")
    assert answer("version.ray == '2.40'") is None
    write("uv.lock", '[[package]]\nname = "ray"\nversion = "2.50.1"\n')
    assert answer("version.ray == '2.50'")


def test_installed_versions_count_only_in_an_inherited_environment_for_training(monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    site = write(".venv/lib/python3.12/site-packages/ray-2.50.1.dist-info/METADATA", "").absolute().parents[1]
    inherited = {"environment": Environment(complete=True)}
    assert answer("version.ray == '2.50.1'", **inherited)
    assert answer("version.ray == '2.50.1'") is None
    assert answer("version.ray == '2.50.1'", before="conda activate other", **inherited) is None
    monkeypatch.syspath_prepend(site)
    assert answer("version.ray == '2.50.1'", **inherited) is None
    write(site / "verl-0.9.0.dist-info/METADATA", "")
    assert answer("version.ray == '2.50.1'", **inherited)


def test_a_comparison_is_decided_only_as_every_allowed_version_decides_it():
    draw = random.Random(0)
    every = [(a, b, c) for a in range(4) for b in range(4) for c in range(4)]
    decided = 0
    for _ in range(300):
        symbols = draw.sample(["==", ">=", ">", "<", "<=", "~="], draw.randint(1, 2))
        spec = ",".join(f"{each}{'.'.join(map(str, draw.choice(every)[: draw.randint(2, 3)]))}" for each in symbols)
        allowed = [each for each in every if ".".join(map(str, each)) in SpecifierSet(spec)]
        versions, bound = Versions.spanning("x", in_installs(f"pip install 'x{spec}'", "x"), ""), draw.choice(every)
        if (found := versions.compare("<", ".".join(map(str, bound)))) is not None and allowed:
            decided += 1
            assert {each < bound for each in allowed} == {found}, spec
    assert decided > 50
