"""Puts a JSON copy of each of the profiles' TOML files into the wheel, where it spares every run the parsing.

It also adds the schemas, but for the profiles', which `verlc schema` makes from the profiles themselves.
"""

import json
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class JsonCopies(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        for number, source in enumerate(sorted(Path(self.root).glob("profiles/**/*.toml"))):
            copy = Path(self._folder.name, str(number))
            copy.write_text(json.dumps(tomllib.loads(source.read_text(encoding="utf-8"))), encoding="utf-8")
            build_data["force_include"][str(copy)] = f"verlc/_data/{source.relative_to(self.root).as_posix()}.json"
        for schema in sorted(Path(self.root).glob("schemas/*.json")):
            build_data["force_include"][str(schema)] = f"verlc/_data/schemas/{schema.name}"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
