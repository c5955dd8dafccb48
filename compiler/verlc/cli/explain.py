"""`verlc explain`: what a rule finds, or what a key means."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import json_option, print_json, printable
from verlc.core.errors import InputError

if TYPE_CHECKING:
    from verlc.tools.explain.rules import Example

_SAVED_WITH = {"crlf": "CRLF line endings", "bom": "a byte-order mark"}
_LABEL_WIDTH = 10


@click.command("explain")
@click.argument("subject", metavar="CODE|KEY")
@click.option("--profile", metavar="ID", help="The release, or a path to its source. The newest if left out.")
@json_option
def command(subject: str, profile: str | None, as_json: bool) -> None:
    """Explain a rule, or a key of verl or EasyR1.

    KEY is a dotted key, the end of one, or a whole override.
    """
    from verlc.core.suggest import closest
    from verlc.lint.codes import known_codes
    from verlc.tools.explain.keys import explain_key
    from verlc.tools.explain.lookup import bare_key, match_key
    from verlc.upstream.profiles import load_profile

    profiles = [load_profile(name) for name in ([profile] if profile else ["verl", "easyr1"])]
    typed = bare_key(subject)
    if typed in known_codes():
        _explain_rule(typed, as_json)
    elif "-" in typed and "." not in typed:
        guess = closest(typed, known_codes())
        remedy = f"did you mean `{guess}`?" if guess else "`verlc rules` lists the codes"
        raise InputError(f"there is no rule `{typed}`", remedy)
    elif as_json:
        print_json(explain_key(match_key(typed, profiles)))
    else:
        _print_key(explain_key(match_key(typed, profiles)))


def _explain_rule(code: str, as_json: bool) -> None:
    from verlc.tools.explain.rules import declared_rules, page_of

    rule, page = next(rule for rule in declared_rules() if rule.code == code), page_of(code)
    examples = {"failing": page.failing, "passing": page.passing}
    if as_json:
        shown = {
            name: {"command": example.command, "files": [file._asdict() for file in example.files]}
            for name, example in examples.items()
        }
        print_json(
            {
                "kind": "rule",
                "code": code,
                "severity": rule.severity,
                "summary": rule.summary,
                "description": rule.description,
                **shown,
            }
        )
        return
    click.echo(f"{click.style(code, bold=True)} ({rule.severity})")
    for paragraph in [rule.summary, *rule.description.split("\n\n")]:
        is_prose = not paragraph.startswith(("|", "- ", "```"))
        click.echo("\n" + (_wrapped(paragraph) if is_prose else paragraph))
    for name, example in examples.items():
        click.secho(f"\n{name.capitalize()}", bold=True)
        _print_example(example)


def _print_example(example: Example) -> None:
    for file in example.files:
        notes = [f"saved with {_SAVED_WITH[form]}" for form in file.saved_with]
        notes += ["where {{TEXT x N}} is TEXT, N times"] if file.is_abridged else []
        click.secho(f"  {', '.join([file.name, *notes])}:", dim=True)
        click.echo(textwrap.indent(file.text, "    "))
    click.echo(f"  $ {example.command}")


def _print_key(about: Mapping[str, Any]) -> None:
    click.echo(f"{click.style(printable(about['key']), bold=True)} ({printable(about['profile'])})\n")
    click.echo(_wrapped(about["meaning"] or "verlc has no description of this key.") + "\n")
    previous = ""
    for label, text in _key_rows(about):
        line = _wrapped(printable(text), indent=_LABEL_WIDTH)[_LABEL_WIDTH:]
        click.echo(click.style(("" if label == previous else label).ljust(_LABEL_WIDTH), bold=True) + line)
        previous = label


def _key_rows(about: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from verlc.tools.explain.history import listed

    absent = "; ".join(filter(None, [f"not among the defaults of {about['profile']}", about["absence"]]))
    caveat = about["caveat"]
    rows = {
        "unit": about["unit"],
        "default": _default(about) if about["in_defaults"] else absent,
        "choices": listed(about["choices"]),
        "only for": listed(about["only_for"]),
        "caveat": caveat and f"{caveat['text']} [{caveat['code']}]",
    }
    yield from ((label, text) for label, text in rows.items() if text)
    yield from (("history", f"{change['release']}: {change['text']}") for change in about["history"])
    if about["releases"] and not about["history"]:
        yield "history", f"no change from {about['releases'][0]} to {about['releases'][-1]}"
    if twin := about["twin"]:
        for key in twin["keys"]:
            default = f", default {_default(key)}" if key["in_defaults"] else ""
            yield "twin", f"`{key['key']}` in {twin['profile']}{default}"
        yield from [] if twin["keys"] else [("twin", f"none in {twin['profile']}")]
        yield from [("trap", twin["trap"])] if twin["trap"] else []
    yield from (("see also", f"`{key}`") for key in about["other_matches"])


def _default(about: Mapping[str, Any]) -> str:
    from verlc.tools.explain.history import listed, shown_default

    return shown_default(about["default"]) + (f", following {listed(about['follows'])}" if about["follows"] else "")


def _wrapped(text: str, indent: int = 0) -> str:
    width, margin = min(shutil.get_terminal_size().columns, 100), " " * indent
    return textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
