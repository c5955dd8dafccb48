import pytest
from lsprotocol import types

from tests.compiler.lsp.client import script

FIX_ALL = "Make all of verlc's safe fixes"
DEAD, LIVE = "custom_reward_function.path=/cluster/r.py", "reward.custom_reward_function.path=/cluster/r.py"
RENAME = "Change custom_reward_function to reward.custom_reward_function"


def test_a_safe_fix_is_preferred_and_changes_only_what_it_must(editor):
    editor.open("train.sh", script(f"trainer.project_name=😀 {DEAD}"), saved=script())
    action = editor.actions("train.sh", 7)[RENAME]
    assert action.is_preferred
    assert [found.code for found in action.diagnostics] == ["dead-key"]
    assert editor.fixed("train.sh", action) == script(f"trainer.project_name=😀 {LIVE}")
    assert [edit.new_text for edit in action.edit.document_changes[0].edits] == ["reward."]
    assert RENAME not in editor.actions("train.sh", 6)
    assert (editor.folder / "train.sh").read_text() == script()


@pytest.mark.parametrize("saved", [None, False], ids=["on disk", "never saved"])
def test_a_guess_is_called_unsafe_and_is_no_part_of_fix_all(editor, saved):
    editor.open("train.sh", script("trainer.nnode=1"), saved=saved)
    ((title, action),) = editor.actions("train.sh").items()
    assert (title, action.is_preferred) == ("Change trainer.nnode to trainer.nnodes (unsafe)", False)
    assert editor.fixed("train.sh", action) == script("trainer.nnodes=1")


def test_fix_all_makes_what_the_command_line_makes(editor, verlc):
    text = script("trainer.nnode=1", DEAD, "+data.seed=1").replace("vllm \\", "vllm \\ ")
    editor.open("train.sh", text, saved="")
    ((title, action),) = editor.actions("train.sh", 0, only=[types.CodeActionKind.SourceFixAll]).items()
    verlc("lint", editor.write("train.sh", text), "--fix")
    assert title == FIX_ALL
    assert editor.fixed("train.sh", action) == (editor.folder / "train.sh").read_text()
    assert editor.fixed("train.sh", action).count("\\ \n") == 0
    assert LIVE in editor.fixed("train.sh", action)
    assert "trainer.nnode=1" in editor.fixed("train.sh", action)


def test_fix_all_is_worked_out_only_when_it_is_asked_for(editor):
    editor.open("train.sh", script(DEAD))
    assert list(editor.actions("train.sh")) == [RENAME, FIX_ALL]
    assert list(editor.actions("train.sh", only=[types.CodeActionKind.QuickFix])) == [RENAME]
    assert list(editor.actions("train.sh", trigger_kind=types.CodeActionTriggerKind.Automatic)) == [RENAME]
    assert editor.actions("train.sh", only=[types.CodeActionKind.Refactor]) == {}


@pytest.mark.parametrize("end", ["\r\n", ""], ids=["final newline", "none"])
def test_a_yaml_fix_keeps_line_endings_and_a_hidden_mark(editor, verlc, end):
    text = "# verlc: profile=verl-0.9.0\r\ndata:\r\n  seed: 1  # é\r\ncustom_reward_function:\r\n  path: /c/r.py" + end
    editor.open("job.yaml", text, saved="\ufeff" + text)
    fixed = editor.fixed("job.yaml", editor.actions("job.yaml")[RENAME])
    verlc("lint", editor.folder / "job.yaml", "--fix")
    assert "\ufeff" + fixed == (editor.folder / "job.yaml").read_bytes().decode()


def test_what_only_the_editor_can_change_is_not_offered(editor):
    text = script().replace("\n", "\r\n")
    editor.open("train.sh", text, saved="\ufeff" + text)
    assert set(editor.faults("train.sh")) == {"crlf-line-endings", "byte-order-mark"}
    assert editor.actions("train.sh") == {}


def test_a_fix_in_a_sourced_file_uses_both_unsaved_texts(editor):
    editor.open("common.sh", f"\n\nARGS=({DEAD})\n", saved="")
    editor.open("train.sh", script('"${ARGS[@]}"', "trainer.use_v1=true", head="source ./common.sh\n"), saved="")
    assert editor.faults("common.sh") == ["dead-key"]
    (action,) = editor.actions("common.sh").values()
    assert action.title == f"{RENAME} (unsafe)"
    assert editor.fixed("common.sh", action) == f"\n\nARGS=({LIVE})\n"


def test_fix_all_sees_the_unsaved_text_of_a_sourced_file(editor):
    editor.open("common.sh", "MODULE=verl.trainer.main_ppo\n", saved="MODULE=other\n")
    text = script(DEAD, head="# verlc: profile=verl-0.9.0\nsource ./common.sh\n")
    editor.open("train.sh", text.replace("verl.trainer.main_ppo", "$MODULE"), saved="")
    assert LIVE in editor.fixed("train.sh", editor.actions("train.sh")[FIX_ALL])


def test_a_fix_that_would_harm_another_launch_is_not_offered(editor):
    word = "actor_rollout_ref.actor.megatron.param_offlod=True"
    megatron = script("model_engine=megatron", '"${ARGS[@]}"', head=f"# verlc: profile=verl-0.9.0\nARGS=({word})\n")
    editor.open("train.sh", megatron)
    assert len(editor.actions("train.sh", 1)) == 1
    editor.change("train.sh", megatron + script('"${ARGS[@]}"', head=""))
    assert not any("megatron.param_offload" in title for title in editor.actions("train.sh", 1))
