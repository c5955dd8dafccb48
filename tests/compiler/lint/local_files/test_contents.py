import pytest

from tests.compiler.lint.local_files.jobs import EASYR1_ROW, QWEN, VERL_ROW, only, verdict, write, write_rows
from verlc.assets.data import files

NEW, OLD, EASYR1 = "verl-0.9.0", "verl-0.5.0", "easyr1-b44b311"
DATA = "data.train_files=rows.parquet data.train_batch_size=2"
EASYR1_DATA = "data.train_files=rows.parquet data.rollout_batch_size=2"
ROW_ERROR = ["error dataset-row"]


def asking(text, **columns):
    return {**VERL_ROW, "prompt": [{"role": "user", "content": text}], **columns}


@pytest.mark.parametrize(
    ("profile", "words", "severity"),
    [
        (OLD, "", "error"),
        (OLD, "data.truncation=left", None),
        (OLD, "data.truncation=left @rollout.mode=async", "error"),
        ("verl-0.7.1", "data.truncation=left", "error"),
        ("verl-0.8.0", "", "warning"),
        (NEW, "data.truncation=left", None),
        (OLD, "data.filter_overlong_prompts=true", None),
        (OLD, "data.filter_overlong_prompts=true data.train_batch_size=3", "error"),
        (OLD, "data.max_prompt_length=600", None),
    ],
)
def test_an_overlong_row(profile, words, severity):
    write_rows("rows.parquet", [VERL_ROW, asking("word " * 600), VERL_ROW])
    assert verdict(profile, f"{DATA} {words}") == ([f"{severity} overlong-prompt"] if severity else [])


def test_text_without_spaces_is_counted_and_easyr1_cuts_it():
    write_rows("rows.parquet", [EASYR1_ROW, {**EASYR1_ROW, "prompt": "\u6570\u5b66" * 1100}])
    found = only(EASYR1, f"{EASYR1_DATA} data.filter_overlong_prompts=false")
    assert (found.severity, found.message[:47]) == ("warning", "row 2 of `rows.parquet` has at least 550 tokens")


def test_a_sample_says_so(monkeypatch):
    write_rows("rows.parquet", [VERL_ROW] * 4100)
    assert only(NEW, DATA).message == "only the first 4096 rows of `rows.parquet` were checked"
    monkeypatch.setattr(files, "find_spec", lambda name: None)
    assert only(NEW, DATA).help == "install pyarrow"


def test_images_must_match_the_prompt_the_limit_and_the_model():
    write_rows("rows.parquet", [asking("<image> and <image>", images=["a.png", "b.png"])] * 2)
    assert verdict(NEW, DATA) == []
    assert "lets vLLM take 1" in only(NEW, f"{DATA} +@rollout.limit_images=1").message
    assert "data.image_key=images" in only(NEW, f"{DATA} data.image_key=pictures").help
    write("model/config.json", QWEN)
    assert "the model takes none" in only(NEW, DATA).message
    write_rows("rows.parquet", [asking("<image>", images=["a.png", "b.png"])] * 2)
    assert "but 1 `<image>`" in only(NEW, DATA).message
    write_rows("rows.parquet", [asking("<image>", images="a.png")] * 2)
    assert "one value" in only(NEW, DATA).message


def test_easyr1s_template_may_hold_the_placeholder():
    write_rows("rows.parquet", [{**EASYR1_ROW, "images": ["a.png"]}] * 2)
    write("prompt.jinja", "<image>{{ content }}")
    assert verdict(EASYR1, EASYR1_DATA) == ROW_ERROR
    assert verdict(EASYR1, f"{EASYR1_DATA} data.format_prompt=prompt.jinja") == []


@pytest.mark.parametrize(
    ("columns", "words", "expected"),
    [
        ({"extra_info": "{}"}, "", ROW_ERROR),
        ({"reward_model": {"ground_truth": 5}}, "", ["warning dataset-row"]),
        ({"reward_model": {"ground_truth": 5}}, "reward.custom_reward_function.path=/cluster/rl/r.py", []),
        ({"agent_name": "tool_agent"}, "", []),
        ({"agent_name": "tool-agent"}, "", ROW_ERROR),
        ({"agent_name": "search"}, "", ["warning dataset-row"]),
        ({"agent_name": "search"}, "@rollout.agent.agent_loop_config_path=/cluster/rl/agents.yaml", []),
    ],
)
def test_a_rows_fields(columns, words, expected):
    write_rows("rows.parquet", [VERL_ROW | columns] * 2)
    assert verdict(NEW, f"{DATA} {words}") == expected


def test_a_template_may_refuse_a_system_message():
    write_rows("rows.parquet", [VERL_ROW | {"prompt": [{"role": "system", "content": ""}, *VERL_ROW["prompt"]]}] * 2)
    write("model/chat_template.jinja", "{% if messages[0]['role'] == 'system' %}{{ messages[0] }}{% endif %}")
    assert verdict(NEW, DATA) == []
    write("model/chat_template.jinja", "{% if messages[0]['role'] == 'system' %}{{ raise_exception('no') }}{% endif %}")
    assert verdict(NEW, DATA) == ROW_ERROR


def test_files_of_one_list_need_the_same_types():
    write_rows("a.parquet", [VERL_ROW | {"extra_info": {"index": 1}}])
    write_rows("b.parquet", [VERL_ROW | {"extra_info": {"index": "1"}}])
    assert "`extra_info.index`" in only(NEW, f"{DATA} data.train_files=[a.parquet,b.parquet]").message


def test_scores_of_a_batch_need_the_same_fields_except_under_v1():
    write_rows("rows.parquet", [VERL_ROW, VERL_ROW | {"data_source": "aime24"}])
    assert verdict(OLD, DATA) == verdict(NEW, f"{DATA} trainer.use_v1=false") == ["error mixed-scores"]
    assert verdict(NEW, DATA) == []
    own = f"{DATA} custom_reward_function.path=reward.py"
    function = "def compute_score(solution_str, **rest):\n  if solution_str:\n    return {'score': 1}\n  return "
    write("reward.py", function + "0.0")
    assert verdict(OLD, own) == ["warning mixed-scores"]
    write("reward.py", function + "{'score': 0}")
    assert verdict(OLD, own) == []


def test_the_prime_manager_cannot_read_a_scorers_map():
    prime = f"{DATA} reward_model.reward_manager=prime"
    write_rows("rows.parquet", [VERL_ROW] * 1024)
    assert verdict("verl-0.6.1", prime) == []
    write_rows("rows.parquet", [VERL_ROW | {"data_source": "math_dapo"}] * 1024)
    assert verdict("verl-0.6.1", DATA) == []
    assert verdict("verl-0.6.1", prime) == ["warning reward-result"]


def test_a_misspelt_tool_file_is_found():
    write("config/tools.yaml", "")
    assert only(NEW, "@rollout.multi_turn.tool_config_path=config/tool.yaml").help == "did you mean `tools.yaml`?"
