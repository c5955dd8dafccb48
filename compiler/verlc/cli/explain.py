"""`verlc explain`: what a rule finds, or what a key means."""

import shutil
import textwrap
from collections.abc import Iterator

import click

from verlc.cli.options import Verb, option
from verlc.cli.output import bold, dim, printable, show_page
from verlc.tools.explain.explanation import explain
from verlc.tools.explain.history import listed, shown_default
from verlc.tools.explain.keys import KeyExplanation, KeyWithDefault
from verlc.tools.explain.rules import REPEATED, RuleExplanation

_SAVED_WITH = {"crlf": "CRLF line endings", "bom": "a byte-order mark"}
_LABEL_WIDTH = 10


@click.command("explain", cls=Verb)
@click.argument("name", metavar="CODE|KEY")
@option("--profile ID", "The release, or a path to its source. By default, the newest.")
def command(name: str, profile: str | None) -> None:
    """Explain a rule, or a key of verl or EasyR1.

    CODE is a rule's code. KEY is a dotted key, the last part of one, or a whole override.
    """
    result = explain(name, profile)
    show_page(result, _rule_page(result) if isinstance(result, RuleExplanation) else _key_page(result))


def _rule_page(rule: RuleExplanation) -> Iterator[str]:
    yield f"{bold(rule.code)} ({rule.severity})"
    for paragraph in [rule.summary, *rule.description.split("\n\n")]:
        is_prose = not paragraph.startswith(("|", "- ", "```"))
        yield "\n" + (_wrapped(paragraph) if is_prose else paragraph)
    for name, example in (("Failing", rule.failing), ("Passing", rule.passing)):
        yield bold(f"\n{name}")
        for file in example.files:
            notes = [f"saved with {_SAVED_WITH[form]}" for form in file.saved_with]
            notes += ["where {{TEXT x N}} is TEXT, N times"] if REPEATED.search(file.text) else []
            yield dim(f"  {', '.join([file.name, *notes])}:")
            yield textwrap.indent(file.text, "    ")
        yield f"  $ {example.command}"


def _key_page(about: KeyExplanation) -> Iterator[str]:
    yield f"{bold(about.key)} ({printable(about.profile)})\n"
    yield _wrapped(about.meaning or "verlc has no description of this key.") + "\n"
    previous = ""
    for label, text in _key_rows(about):
        line = _wrapped(printable(text), indent=_LABEL_WIDTH)[_LABEL_WIDTH:]
        yield bold(("" if label == previous else label).ljust(_LABEL_WIDTH)) + line
        previous = label


def _key_rows(about: KeyExplanation) -> Iterator[tuple[str, str]]:
    absent = "; ".join(filter(None, [f"not among the defaults of {about.profile}", about.absence]))
    caveat = about.caveat
    rows = {
        "unit": about.unit,
        "default": _default(about) if about.in_defaults else absent,
        "choices": listed(about.choices),
        "only for": listed(about.only_for),
        "caveat": caveat and f"{caveat.text} [{caveat.code}]",
    }
    yield from ((label, text) for label, text in rows.items() if text)
    yield from (("history", f"{change.release}: {change.text}") for change in about.history)
    if about.releases and not about.history:
        yield "history", f"no change from {about.releases[0]} to {about.releases[-1]}"
    if twin := about.twin:
        for key in twin.keys:
            default = f", default {_default(key)}" if key.in_defaults else ""
            yield "twin", f"`{key.key}` in {twin.profile}{default}"
        yield from [] if twin.keys else [("twin", f"none in {twin.profile}")]
        yield from [("trap", twin.trap)] if twin.trap else []
    yield from (("see also", f"`{key}`") for key in about.other_matches)


def _default(about: KeyWithDefault) -> str:
    return shown_default(about.default) + (f", following {listed(about.follows)}" if about.follows else "")


def _wrapped(text: str, indent: int = 0) -> str:
    width, margin = min(shutil.get_terminal_size().columns, 100), " " * indent
    return textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
