"""Rewriting a data set in verl's layout or EasyR1's, with its template applied and its images stored inside."""

import io
import json
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.errors import InputError
from verlc.core.files import replacing
from verlc.recipe.model import Data
from verlc_runtime.data.examples import Example, example_of
from verlc_runtime.data.files import Row, find_files, read_rows
from verlc_runtime.data.images import image_bytes, resized
from verlc_runtime.data.messages import Template
from verlc_runtime.environment import require
from verlc_runtime.failures import cause

ROWS_IN_MEMORY = 256

Record = dict[str, Any]


@dataclass(frozen=True)
class Conversion:
    target: str
    data_source: str
    source: str | None = None
    prompt_key: str = "prompt"
    answer_key: str | None = "answer"
    image_key: str = "images"
    template: Path | None = None
    image_dir: Path | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    pack: bool = False
    join_messages: bool = False
    keep_numbers: bool = False


class Summary(NamedTuple):
    rows: int
    images: int
    columns: list[str]


def convert_files(entries: Sequence[str], out: Path, conversion: Conversion) -> Summary:
    writers = {".parquet": _write_parquet, ".jsonl": _write_lines}
    if out.suffix.lower() not in writers:
        raise InputError(f"cannot tell which format {out} should have", "end its name with .parquet or .jsonl")
    if conversion.target != "easyr1" and (conversion.pack or conversion.join_messages):
        raise InputError("--pack and --join-messages shape EasyR1's layout", "leave them out, or pass --to easyr1")
    if (conversion.min_pixels or 0) > (conversion.max_pixels or math.inf):
        raise InputError("--min-pixels is above --max-pixels", "lower the one, or raise the other")
    template, files = Template(conversion.template), find_files(entries)
    keys = {name: getattr(conversion, name) for name in ("prompt_key", "answer_key", "image_key")}
    if "" in keys.values():
        raise InputError("a column's name is empty", "check --prompt-key, --answer-key and --image-key")
    image_dir = str(conversion.image_dir) if conversion.image_dir else None
    data = Data(train=list(entries), image_dir=image_dir, **keys)
    layouts = {name: data.model_copy(update={"layout": name}) for name in ("verl", "easyr1", "columns")}
    if out.exists() and any(map(out.samefile, files)):
        raise InputError(f"{out} is an input, so it cannot be the output", "choose another --out")
    counts, columns = {"rows": 0, "images": 0}, dict[str, None]()

    def records() -> Iterator[Record]:
        for index, row in enumerate(row for file in files for row in read_rows(file)):
            layout = conversion.source or ("verl" if row.columns.get("reward_model") else "columns")
            record = _record(row, example_of(row, layouts[layout], template), index, conversion)
            counts.update(rows=index + 1, images=counts["images"] + len(record.get("images", ())))
            columns.update(dict.fromkeys(record))
            yield record
        if not counts["rows"]:
            raise InputError(f"there are no rows in {', '.join(entries)}", "name files that hold your prompts")

    with replacing(out) as temporary:
        writers[out.suffix.lower()](records(), temporary, out)
    return Summary(**counts, columns=list(columns))


def _record(row: Row, example: Example, index: int, conversion: Conversion) -> Record:
    messages = [{"role": each["role"], "content": each["content"]} for each in example.messages]
    images, truth = _images(row, example, conversion), example.ground_truth
    extra, source = example.extra_info, example.data_source or conversion.data_source
    # Upstream's scorers compare text, and Parquet would turn 2 into 2.0 beside a 2.5.
    if isinstance(truth, int | float) and not (isinstance(truth, bool) or conversion.keep_numbers):
        truth = str(truth)
    record: Record
    if conversion.target == "verl":
        reward = {"style": "rule", "ground_truth": truth}
        record = {
            "data_source": source,
            "prompt": messages,
            "reward_model": reward,
            "extra_info": {"index": index, **extra},
        }
    else:
        if conversion.pack:
            truth = json.dumps({"data_source": source, "ground_truth": truth, "extra_info": extra}, default=str)
        record = {"prompt": _one_prompt(row, conversion, messages), "answer": truth}
    return {**record, "images": images} if images else record


def _one_prompt(row: Row, conversion: Conversion, messages: list[Record]) -> str:
    roles = [message["role"] for message in messages]
    if roles != ["user"] and not conversion.join_messages:
        raise row.fault(
            conversion.prompt_key,
            f"EasyR1's prompt is one user turn, and this one has the roles {', '.join(roles)}",
            "pass --join-messages to put them into one turn, which changes what the model reads",
        )
    return "\n\n".join(message["content"] for message in messages)


def _images(row: Row, example: Example, conversion: Conversion) -> list[Record]:
    if example.images:
        require("converting images", "pillow")
    stored = []
    for image in example.images:
        try:
            stored.append({"bytes": _fitted(image_bytes(image), conversion), "path": None})
        except Exception as error:  # Pillow's decoders raise all kinds.
            remedy = "store bytes or a local path; relative paths start at --image-dir"
            raise row.fault(conversion.image_key, f"an image cannot be read: {cause(error)}", remedy) from None
    return stored


def _fitted(content: bytes, conversion: Conversion) -> bytes:
    """An image that is in range keeps its bytes, and any other is stored without loss."""
    from PIL import Image

    original = Image.open(io.BytesIO(content))
    result = resized(original, conversion.min_pixels, conversion.max_pixels)
    if result is original:
        return content
    buffer = io.BytesIO()
    result.convert("RGB").save(buffer, "PNG")
    return buffer.getvalue()


def _write_lines(records: Iterable[Record], temporary: Path, out: Path) -> None:
    with temporary.open("w", encoding="utf-8") as file:
        for record in records:
            if "images" in record:
                raise InputError(f"{out} cannot hold the rows' images", "end its name with .parquet")
            file.write(json.dumps(record, default=str) + "\n")


def _write_parquet(records: Iterator[Record], temporary: Path, out: Path) -> None:
    """Any row may add a column or settle a type, so the rows wait on disk until the schema is known."""
    require(f"writing {out}", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    with tempfile.TemporaryFile(dir=temporary.parent) as waiting:
        try:
            schema, batches = pyarrow.schema([]), 0
            while batch := list(islice(records, ROWS_IN_MEMORY)):
                own = pyarrow.schema(pyarrow.array(batch).type)
                schema, batches = pyarrow.unify_schemas([schema, own], promote_options="permissive"), batches + 1
                pickle.dump(batch, waiting)
            waiting.seek(0)
            with pyarrow.parquet.ParquetWriter(temporary, schema) as writer:
                for _ in range(batches):
                    # EasyR1 takes the length of every row's images.
                    rows = [{"images": [], **record} for record in pickle.load(waiting)]
                    writer.write_table(pyarrow.Table.from_pylist(rows, schema))
        except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
            remedy = "give each column one type in all rows, or write .jsonl"
            raise InputError(f"the rows do not fit one Parquet table in {out}: {cause(error)}", remedy) from None
