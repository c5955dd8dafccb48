"""A release's manifest, `corpus/ID.json`. It holds none of the scripts' text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from verlc.core.errors import InputError
from verlc.core.files import bundled, write_text
from verlc.core.source import Source
from verlc.upstream.lower.report import Status
from verlc.upstream.profiles import profile_ids

CORPUS_FORMAT: Literal[1] = 1

LintResult = Literal["passes", "fails", "unchecked", "no-launch"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, populate_by_name=True)


class ExampleFault(_Record):
    code: str
    keys: list[str]


class ExampleVerdict(_Record):
    path: str
    sha256: str
    """Of the file with LF line endings."""
    lint: LintResult
    """`unchecked`: no error, but a launch's config could not be had."""
    errors: list[ExampleFault]
    status: Status | None = Field(validation_alias="import", serialization_alias="import")
    """Null if the script starts no RL trainer that verlc can read."""
    needs: list[str]
    """The features that the runtime lacks if the import is `unsupported`, and the inputs if it is `needs-input`."""


class CorpusManifest(_Record):
    """What verlc makes of each example script in one upstream release."""

    corpus_format: Literal[1]
    profile: str
    repository: str
    commit: str
    folders: list[str]
    """Where the scripts are looked for."""
    examples: list[ExampleVerdict]


def manifest_path(profile: str) -> Path:
    return bundled("corpus") / f"{profile}.json"


def bundled_manifests() -> Iterator[CorpusManifest]:
    return (read_manifest(path) for path in map(manifest_path, profile_ids()) if path.is_file())


def read_manifest(path: Path) -> CorpusManifest:
    remedy = "restore it, or delete it and pass --update"
    try:
        document = json.loads(Source.read(str(path)).text.removeprefix("\ufeff"))
        if isinstance(document, dict) and (found := document.get("corpus_format")) not in (None, CORPUS_FORMAT):
            raise InputError(f"{path} has format {found}, and this verlc reads {CORPUS_FORMAT}", "upgrade verlc")
        return CorpusManifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is no manifest: {'.'.join(map(str, first['loc']))}: {first['msg']}", remedy) from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}", remedy) from None


def write_manifest(manifest: CorpusManifest) -> None:
    """With a line for each example, so that a diff shows whose verdict changed."""
    head = manifest.model_dump(by_alias=True)
    rows = ",\n".join(f"  {json.dumps(example)}" for example in head.pop("examples"))
    fields = "".join(f" {json.dumps(name)}: {json.dumps(value)},\n" for name, value in head.items())
    write_text(manifest_path(manifest.profile), f'{{\n{fields} "examples": [\n{rows}\n ]\n}}\n')
