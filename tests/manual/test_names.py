"""What the prose names is there: pages, headings, files, verbs and options."""

import re

import click
import pytest

from tests.manual.pages import DOCS, PAGES, README, ROOT, Page
from verlc.cli.main import main
from verlc.upstream.profiles import profile_ids

# Of Hydra, Ray, Slurm and the benchmarks.
FOREIGN_OPTIONS = {"--config-name", "--config-path", "--config-dir", "--multirun", "--wrap", "--rounds"}
FOREIGN_OPTIONS |= {"--working-dir", "--runtime-env", "--runtime-env-json"}
IN_THE_CLONE = (
    r"(benchmarks|compiler|corpus|docs|glossary|profiles|rules|runtime|schemas|scripts|skills|tests)/[\w./-]*"
)


def commands(command=main, names=()):
    yield names, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*names, name))


def options_of(command):
    spellings = (name for each in command.params for name in (*each.opts, *each.secondary_opts))
    return {"--help", *(name for name in spellings if name.startswith("--"))}


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


COMMANDS = dict(commands())
OPTIONS = set().union(*map(options_of, COMMANDS.values()))


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    for link in (link for link in page.links if "://" not in link):
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_code_spans_name_real_things(page):
    for span in page.spans:
        words = tuple(span.removeprefix("verlc ").split())
        verb = next(words[:size] for size in (2, 1, 0) if words[:size] in COMMANDS)
        assert verb or not re.match(r"verlc [a-z]", span), span
        if verb:
            assert options_in(span) <= options_of(COMMANDS[verb]), span
        elif span.startswith("--"):
            assert options_in(span) <= OPTIONS | FOREIGN_OPTIONS, span
        elif re.fullmatch(IN_THE_CLONE, span):
            assert any(ROOT.glob(re.sub("ID|CODE", "*", span).rstrip("/"))), span


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in README.links}
    assert [str(page) for page in DOCS if page.path not in listed] == []


def test_every_verb_is_in_a_written_page():
    manual = "\n".join(page.text for page in PAGES)
    assert [names for names in COMMANDS if not re.search(rf"(verlc |`){' '.join(names)}\b", manual)] == []


def test_every_option_and_profile_is_in_the_reference():
    assert options_in(Page(ROOT / "docs/reference/commands.md").text) >= OPTIONS
    assert set(Page(ROOT / "docs/reference/profiles.md").spans) >= set(profile_ids())


def test_the_pages_that_source_files_cite_exist():
    patterns = ("compiler/**/*.py", "runtime/**/*.py", "profiles/*/overlay/**/*.toml", "glossary/*.toml", "rules/*.md")
    texts = (file.read_text(encoding="utf-8") for pattern in patterns for file in ROOT.glob(pattern))
    cited = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert cited
    assert [name for name in cited if not (ROOT / name).is_file()] == []
