"""`verlc data convert`: a data set in verl's layout or EasyR1's."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, say
from verlc.core.files import refuse_existing

_WRITTEN, _READ = click.Choice(["verl", "easyr1"]), click.Choice(["verl", "easyr1", "columns"])


@click.command("convert")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--to", "target", type=_WRITTEN, required=True, help="The layout to write.")
@click.option("--from", "source", type=_READ, help="The input's layout. By default, its columns decide.")
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="A .parquet or .jsonl file."
)
@click.option("--prompt-key", default="prompt", show_default=True, metavar="COLUMN", help="The input's prompts.")
@click.option("--answer-key", default="answer", show_default=True, metavar="COLUMN", help="The input's answers.")
@click.option("--no-answers", is_flag=True, help="The input has no answers, whatever its columns are called.")
@click.option("--image-key", default="images", show_default=True, metavar="COLUMN", help="The input's images.")
@click.option("--template", type=click.Path(path_type=Path), metavar="FILE", help="Jinja that wraps each `content`.")
@click.option("--image-dir", type=click.Path(path_type=Path), metavar="DIR", help="Where relative image paths start.")
@click.option("--min-pixels", type=click.IntRange(min=1), metavar="N", help="Enlarge smaller images to this area.")
@click.option("--max-pixels", type=click.IntRange(min=1), metavar="N", help="Shrink larger images to this area.")
@click.option("--data-source", metavar="NAME", help="For rows without one; the first INPUT's name if left out.")
@click.option("--pack", is_flag=True, help="Put `data_source` and `extra_info` into the answer, for a reward adapter.")
@click.option("--join-messages", is_flag=True, help="Join a system prompt or several turns into one prompt.")
@click.option("--keep-numbers", is_flag=True, help="Write an answer that is a number as one, and not as text.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def convert(inputs: tuple[str, ...], out: Path, overwrite: bool, as_json: bool, **settings: Any) -> None:
    """Write a data set in verl's layout or EasyR1's.

    INPUT is a Parquet, JSONL, JSON, CSV or TSV file, or a folder or hub id with an optional @split.
    """
    from verlc_runtime.data.convert import convert_data

    if not overwrite:
        refuse_existing([out])
    if settings.pop("no_answers"):
        settings["answer_key"] = None
    result = convert_data(inputs, out, **settings)
    if as_json:
        print_json(result)
    else:
        images = f" with {counted(result.images, 'image')}" if result.images else ""
        say(f"wrote {counted(result.rows, 'row')}{images} to {out}, in the columns {', '.join(result.columns)}")
