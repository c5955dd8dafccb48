"""Makefiles: the commands that each target would run."""

import re
from collections.abc import Sequence

from verlc.core.source import Source
from verlc.frontend.embedded import commands
from verlc.frontend.embedded.located import Located, joined, of_value, without
from verlc.frontend.embedded.make.expansion import MakeVariable, stem_of
from verlc.frontend.embedded.make.reader import Makefile, Rule
from verlc.frontend.shell import faults, scripts
from verlc.frontend.shell.state import Invocation, Shell
from verlc.frontend.shell.values import Value

_DEFAULT_NAMES = ("GNUmakefile", "makefile", "Makefile")


def run_makefile(shell: Shell, source: Source | Value, words: Sequence[Value], *, every_target: bool) -> None:
    """`words` are goals and `NAME=VALUE`. With no goal, make takes the first target, and lint takes every one."""
    shell = shell.fork()
    shell.arguments, shell.shifted = [], None
    makefile, goals = Makefile(shell), []
    # Make hands the variables of its command line on to any make below it.
    shell.make_variables = (*shell.make_variables, *(word for word in words if re.match(r"\w+[:+]?=", word.text)))
    for word in shell.make_variables:
        makefile.assign(of_value(word), from_caller=True)
    goals = [word.text for word in words if "=" not in word.text and not faults.is_stray(word.text)]
    makefile.expander.variables["MAKECMDGOALS"] = MakeVariable(Located(" ".join(goals)), True)
    makefile.read(source)
    targets = [name for name in makefile.rules if not name.startswith(".") and name != "%"]
    if goals or not every_target:
        default = makefile.expander.variables.get(".DEFAULT_GOAL")
        done: set[str] = set()
        for goal in goals or (default.text.split() if default else [name for name in targets if "%" not in name][:1]):
            _make(makefile, goal, done)
        return
    # A target that others hand their variables to is not meant to be made by itself.
    rules = makefile.rules.values()
    inner = {name for rule in rules if rule.assignments for name in rule.prerequisites if name.startswith("_")}
    for target in (name for name in targets if name not in inner):
        _make(makefile, target.replace("%", commands.unknown(shell, "stem")) if "%" in target else target, set())


def run_make(shell: Shell, call: Invocation) -> int | None:
    """The program `make`. None if its Makefile cannot be read."""
    child, names, words, rest = shell.fork(), _DEFAULT_NAMES, [], list(call.words[1:])
    while rest:
        word = rest.pop(0)
        if option := re.fullmatch(r"(-[Cf]|--directory|--file)=?(.*)", word.text):
            value = option[2] or (rest.pop(0).text if rest else "")
            if option[1] in ("-f", "--file"):
                names = (value,) * 3
            else:
                child.directory = child.path(value)
        elif word.text in ("-n", "--dry-run"):
            return None
        elif not word.text.startswith("-") and not word.text.isdecimal():
            words.append(word)
    for name in dict.fromkeys(names):
        if source := scripts.load(child, Value(name), call.position):
            with shell.budget:
                run_makefile(child, source, words, every_target=False)
            return 0
    return None


def _make(makefile: Makefile, target: str, done: set[str]) -> None:
    if target in done:
        return
    done.add(target)
    expander, shell = makefile.expander, makefile.shell
    shell.budget.spend(1 + len(makefile.rules) // 8)
    stems = {name: stem for name in makefile.rules if "%" in name and (stem := stem_of(name, target))}
    own = makefile.rules.get(target, Rule([], [], []))
    pattern = None if own.recipe else min((n for n in stems if makefile.rules[n].recipe), key=stems.get, default=None)  # type: ignore[arg-type]
    stem, rule = (stems[pattern], makefile.rules[pattern]) if pattern else ("", own)
    prerequisites = [name.replace("%", stem) for name in rule.prerequisites] + own.prerequisites * (rule is not own)
    outer, exported = dict(expander.variables), set(makefile.exported)
    for assignment in (line for each in (*map(makefile.rules.__getitem__, stems), own) for line in each.assignments):
        makefile.assign(assignment)
    with shell.budget:
        for name in prerequisites if pattern != "%" else ():
            _make(makefile, name, done)
    automatic = {"@": target, "*": stem, "<": "".join(prerequisites[:1]), "^": " ".join(prerequisites)}
    _run_recipe(makefile, rule.recipe, {name: Located(text) for name, text in automatic.items()})
    expander.variables, makefile.exported = outer, exported


def _run_recipe(makefile: Makefile, recipe: list[Located], automatic: dict[str, Located]) -> None:
    text = joined((makefile.expander.bound(automatic, without(r"(?<=\\\n)\t", line)) for line in recipe), "\n")
    if not commands.may_matter(text):
        return
    shell = makefile.shell.fork()
    names = [name for name in makefile.expander.variables if re.fullmatch(r"[A-Za-z_]\w*", name)]
    exported = (
        name for name in names if makefile.exports_all or name in makefile.exported or shell.variables.get(name)
    )
    commands.export(
        shell, {name: makefile.expander.value(name) for name in list(exported) if not name.startswith("MAKE")}
    )
    lines = [text.group(found) for found in re.finditer(r"(?:[^\\\n]|\\.|\\\n|\\\Z)+", text)]
    lines = [without(r"\A[ \t@+-]*", line) for line in lines]
    for line in [joined(lines, "\n")] if ".ONESHELL" in makefile.rules else lines:
        commands.run_text(shell, line, text.position)
