"""What every verb has in common."""

from collections import defaultdict

import click
import pytest

from verlc.cli.main import MODULES, main
from verlc.tools.schemas import schema_names


def leaves(name, command):
    if isinstance(command, click.Group):
        return [leaf for inner, each in command.commands.items() for leaf in leaves(f"{name}-{inner}", each)]
    return [(name, command)]


VERBS = dict(leaf for name in MODULES for leaf in leaves(name, main.get_command(click.Context(main), name)))


def options_of(verb):
    return {option.opts[-1]: option for option in VERBS[verb].params if isinstance(option, click.Option)}


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_keeps_the_conventions(verb):
    options = options_of(verb)
    assert "--json" in options
    assert verb in schema_names(), "describe its JSON in scripts/results.py"
    assert "--overwrite" in options or "--out" not in options
    for name, option in options.items():
        assert (option.help or "").split("  [")[0].endswith("."), name
        assert option.is_flag or option.metavar or isinstance(option.type, click.Choice), name


def test_one_name_takes_one_kind_of_value():
    kinds = defaultdict(set)
    for verb in VERBS:
        for name, option in options_of(verb).items():
            kinds[name].add((option.metavar, option.multiple, *option.opts))
    # Each of these has one meaning, in a form that suits the verb: a file or a folder, a release or a layout.
    by_verb = {"--out", "--to", "--config", "--resume", "--reward", "--base-model"}
    assert {name for name in kinds if len(kinds[name]) > 1} == by_verb
