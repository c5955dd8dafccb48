"""Every block of every page, run as written. `-rP` lists what ran, and what was only checked."""

import pytest

from tests.manual.pages import PAGES, Page


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_the_page_can_be_followed(reader, page):
    reader.follow(page)
    print(*(f"ran: {line}" for line in reader.ran), sep="\n")
    print(*(f"checked, as it needs {excuse.needs}: {line}" for line, excuse in reader.excused), sep="\n")


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "verlc lint run.sh --no-such-option", "a command failed"),
        ("sh", "verlc lint run.sh -- trainer.nnode=2 && echo fine\necho on", "a command failed"),
        ("sh", "verlc rules | no-such-program", "not found"),
        ("sh", "git push", "neither run nor checked"),
        ("sh", "verlc serve start --no-such-option", "No such option"),
        ("sh", "verlc train recipe.yaml --workers 2 --set no.key=1", "has no key"),
        ("sh", "pip install '.[no_such_extra]'", "no_such_extra"),
        ("sh", "python benchmarks/lint_speed.py --no-such-option", "no-such-option"),
        ("sh", "pytest tests/compiler/tools/plan -k no_such_test", "no_such_test"),
        ("sh", "python3 -m verl.trainer.main_ppo trainer.nnode=2", "unknown-key"),
        ("console", "$ verlc --version\nverlc 0.0.0", "prints"),
        ("console", "$ verlc rules\n...\nno such line\n...", "prints"),
        ("python", "import verlc\nverlc.no_such_name", "no_such_name"),
        ("toml", "key =", "Invalid value"),
        ("", "verlc rules", "untested"),
        ("text", "verlc rules", "label commands"),
    ],
)
def test_a_wrong_page_is_caught(reader, tmp_path, language, text, complaint):
    (tmp_path / "page.md").write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(Exception, match=complaint):
        reader.follow(Page(tmp_path / "page.md"))
