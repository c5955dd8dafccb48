"""The page of `verlc train --dry-run`: the recipe, the plan, and the equal upstream commands."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import print_json, printable
from verlc.cli.plan import plan_of, print_plan
from verlc.core.errors import VerlcError

if TYPE_CHECKING:
    from verlc.recipe import Recipe
    from verlc.tools.flags.submission import Submission
    from verlc.tools.plan.subject import Subject
    from verlc.upstream.profiles import Profile


def show_dry_run(submission: Submission, as_json: bool) -> None:
    from verlc.recipe.dump import dump_tree
    from verlc.tools.plan.document import Question
    from verlc.tools.plan.subject import Subject
    from verlc.upstream.profiles import load_profile

    recipe, upstream = submission.recipe, submission.upstream
    profiles = [upstream] if upstream else [load_profile("verl"), load_profile("easyr1")]
    commands = [_equal_command(recipe, profile, is_chosen=upstream is not None) for profile in profiles]
    argv = commands[0]["argv"]
    subject = _placed_by(upstream, recipe, argv) if upstream and argv else Subject(recipe)
    page = {**plan_of(subject, Question()), "recipe": recipe.model_dump(), "commands": commands}
    page = submission.secrets.mask_value(page)
    if as_json:
        print_json({**page, "warnings": submission.warnings})
        return
    click.echo(printable(dump_tree(page["recipe"])))
    print_plan(page)
    for equal in page["commands"]:
        click.echo(f"\n{click.style(equal['profile'], bold=True)}")
        click.echo(printable("\n".join(_command_lines(equal))))


def _equal_command(recipe: Recipe, profile: Profile, is_chosen: bool) -> dict[str, Any]:
    """A release that cannot express the job is an error only if `--backend` chose it."""
    from verlc.tools.flags.guard import check_pair
    from verlc.tools.flags.losses import loss_of
    from verlc.tools.translate import translate_recipe

    loss = loss_of(recipe.loss.policy, recipe.advantage.estimator)
    has_critic, bugs = recipe.active_critic is not None, []
    try:
        bugs = check_pair(loss, profile, has_critic) if loss else []
        translation = translate_recipe(recipe, profile.id)
    except VerlcError as error:
        # A critic that is known to be broken has had its warning.
        if is_chosen and not (has_critic and bugs):
            raise VerlcError(error.message, "change that with a flag or --set, or choose another --backend") from None
        return {"profile": profile.id, "command": None, "argv": None, "before": [], "notes": [error.message]}
    before = [
        shlex.join(["verlc", "data", "convert", "--out", to, *how]) for to, how in translation.conversions.items()
    ]
    before += [f"export {name}={shlex.quote(value)}" for name, value in translation.variables.items()]
    notes = [*([] if is_chosen else bugs), *translation.notes]
    notes += dict.fromkeys(entry.reason for entry in translation.entries if entry.kind == "approximate")
    if translation.files:
        notes.append(
            f"it needs {' and '.join(translation.files)}: save the recipe above, "
            f"and run `verlc translate RECIPE --to {profile.id} --out .`"
        )
    command, argv = translation.command(), translation.words()
    return {"profile": profile.id, "command": command, "argv": argv, "before": before, "notes": notes}


def _placed_by(profile: Profile, recipe: Recipe, argv: list[str]) -> Subject:
    """The recipe, with the micro-batches and the GPUs of its upstream command."""
    from verlc.lint.job import load_job
    from verlc.tools.plan.subject import Subject, subject_of

    return Subject(recipe, layout=subject_of(load_job(None, argv, profile=profile.id)).layout)


def _command_lines(equal: Mapping[str, Any]) -> Iterator[str]:
    """What can be pasted into a shell, so everything else is a comment."""
    yield from (f"# {line}" for note in equal["notes"] for line in note.splitlines())
    yield from equal["before"]
    if equal["command"]:
        yield equal["command"]
