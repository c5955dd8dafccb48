"""Each kind of fix, on each way of writing a setting."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verlc.core.diagnostics import Diagnostic, Fix
from verlc.core.source import Source
from verlc.core.trees import flatten
from verlc.frontend.yaml import read_yaml
from verlc.lint.fix import edits_for
from verlc.lint.fix.documents import document_edits
from verlc.lint.fix.edits import applied
from verlc.lint.job import load_job

START = "python3 -m verl.trainer.main_ppo"
RENAME, REMOVE, SET = Fix("rename", "a.old", "+b.new"), Fix("remove", "a.old"), Fix("set", "a.old", "8")
ADD = Fix("set", "a.more", "8")


@pytest.mark.parametrize(
    ("fix", "before", "after"),
    [
        (RENAME, "GO ++a.old=$X # why", "GO +b.new=$X # why"),
        (RENAME, "A=(\n  'a.old=1' # why\n)\nGO \"${A[@]}\"", "A=(\n  '+b.new=1' # why\n)\nGO \"${A[@]}\""),
        (RENAME, 'A="x.y=1 a.old=2"\nGO $A', 'A="x.y=1 +b.new=2"\nGO $A'),
        (RENAME, "GO a.old.path=p a.older=1 a.old.name=n", "GO +b.new.path=p a.older=1 +b.new.name=n"),
        (RENAME, "GO a.old=1 b.new=2", None),
        (RENAME, "P=a\nGO $P.old=1", None),
        (REMOVE, "GO x.y=1 a.old='1 2' z.w=3", "GO x.y=1 z.w=3"),
        (REMOVE, "GO \\\n  a.old=$((1 + 2)) \\\n  z.w=3\n", "GO \\\n  z.w=3\n"),
        (REMOVE, "GO \\\n  x.y=1 \\\n  a.old=1\necho done\n", "GO \\\n  x.y=1\necho done\n"),
        (REMOVE, "A=(\n  a.old=1\n  x.y=1\n)\nGO ${A[@]}", "A=(\n  x.y=1\n)\nGO ${A[@]}"),
        (REMOVE, "A=(\n  a.old=1  # why\n)\nGO ${A[@]}", "A=(\n  # why\n)\nGO ${A[@]}"),
        (REMOVE, 'A=a.old=1\nGO "$A"', None),
        (SET, 'GO "a.old=1" x.y=1', "GO a.old=8 x.y=1"),
        (SET, "N=1\nGO a.old=$N", None),
        (ADD, "GO \\\n\ta.old=1\n", "GO \\\n\ta.more=8 \\\n\ta.old=1\n"),
        (ADD, "A=(\n  a.old=1\n)\nGO ${A[@]}", "A=(\n  a.more=8\n  a.old=1\n)\nGO ${A[@]}"),
        (ADD, "GO a.old=1", "GO a.more=8 a.old=1"),
    ],
)
def test_a_script(verlc, fix, before, after):
    Path("run.sh").write_text(text := before.replace("GO", START))
    job = load_job("run.sh", profile="verl-0.9.0")
    word = next(word for word in job.targets[0].launch.words if "a.old" in word.text)
    edits = edits_for(Diagnostic("any", "error", "", word.position, fix=fix), job)
    assert applied(text, edits) == (after or before).replace("GO", START)


@pytest.mark.parametrize("lines", [1, 3])
def test_a_run_of_missing_backslashes_is_one_edit(verlc, lines):
    words = [f"{START} data.seed=1", *["  trainer.nnodes=2"] * lines]
    Path("run.sh").write_text(text := "\n".join(words) + "\nx=1\n")
    job = load_job("run.sh", profile="verl-0.9.0")
    broken = next(found for found in job.diagnostics if found.code == "broken-continuation")
    assert applied(text, edits_for(broken, job)) == " \\\n".join(words) + "\nx=1\n"


def test_a_run_of_comments_in_a_command_is_one_edit(verlc):
    Path("run.sh").write_text(text := f"{START} \\\n  # a.b=1 \\\n  # why\n  # `x`\n  data.seed=1\n")
    job = load_job("run.sh", profile="verl-0.9.0")
    broken = next(found for found in job.diagnostics if found.code == "broken-continuation")
    after = f"{START} \\\n  `# a.b=1` \\\n  `# why` \\\n  # `x`\n  data.seed=1\n"
    assert applied(text, edits_for(broken, job)) == after


def fixed_yaml(fix, text):
    return applied(text, document_edits(fix, Source("job.yaml", text)))


@pytest.mark.parametrize(
    ("fix", "before", "after"),
    [
        (Fix("rename", "a.old", "a.new"), "a:\n  old: 1  # why\n  x: 2\n", "a:\n  new: 1  # why\n  x: 2\n"),
        (RENAME, "a:\n    old: 1  # why\n    x: 2\n", "a:\n    x: 2\nb:\n    new: 1  # why\n"),
        (
            RENAME,
            "b:\n  y: 0\n\n# next\na:\n  old:\n    # in\n    p: 1\n",
            "b:\n  y: 0\n  new:\n    # in\n    p: 1\n\n# next\n",
        ),
        (RENAME, "\ufeffa:\r\n  old: 1\r\n  x: 2", "\ufeffa:\r\n  x: 2\r\nb:\r\n  new: 1\r\n"),
        (RENAME, "a: {old: 1, x: 2}\nb: {y: 0}\n", "a: {x: 2}\nb: {new: 1, y: 0}\n"),
        (RENAME, "a: {old: 1}\nb: {new: 2}\n", None),
        (RENAME, "a: {old, x: 2}\n", "a: {x: 2}\nb:\n  new:\n"),
        (REMOVE, "a:\n  old: [1,\n    2]\n# next\nz: 1\n", "# next\nz: 1\n"),
        (REMOVE, "a: # one\n  old: '# no' # two\nz: 1\n", "# one\n  # two\nz: 1\n"),
        (RENAME, "a:\n  x: 1\n  # why\n  old: 1\n", "a:\n  x: 1\nb:\n  # why\n  new: 1\n"),
        (RENAME, "a:\n  old: 1 # why\nb: {y: 0}\n", None),
        (RENAME, "a:\n  x: 1\n  old: ${.x}\n", None),
        (SET, "a:\n  old: ${z}\nz: 1\n", None),
        (REMOVE, "a:\n  old: &shared 1\nz: *shared\n", None),
        (SET, "a:\n  old: '1'  # why\n", "a:\n  old: 8  # why\n"),
        (ADD, "a:\n  old: 1\nz: 1\n", "a:\n  old: 1\n  more: 8\nz: 1\n"),
    ],
)
def test_a_document(fix, before, after):
    assert fixed_yaml(fix, before) == (after or before)


NAMES = st.sampled_from("abcd")
TREES = st.recursive(st.integers(0, 9), lambda inner: st.dictionaries(NAMES, inner, min_size=1), max_leaves=8)


def commented(tree, indent=""):
    entries = (
        f"{indent}{name}:\n{commented(value, indent + '  ')}"
        if isinstance(value, dict)
        else f"{indent}{name}: {value} # c\n"
        for name, value in tree.items()
    )
    return "".join(entries)


@given(st.dictionaries(NAMES, TREES, min_size=1), st.data())
def test_any_leaf_moves_to_any_section_with_its_comment(tree, data):
    leaves, text = flatten(tree), commented(tree)
    old, beside = (data.draw(st.sampled_from(sorted(leaves))) for _ in range(2))
    new = ".".join([*beside.split(".")[:-1], *data.draw(st.lists(st.sampled_from("xy"), min_size=1, max_size=2))])
    result = fixed_yaml(Fix("rename", old, new), text)
    assert flatten(read_yaml(Source("", result)).data) == {new if key == old else key: v for key, v in leaves.items()}
    assert result.count("# c") == text.count("# c")
