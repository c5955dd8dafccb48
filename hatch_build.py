"""Puts the profiles' TOML into the wheel as JSON, with each overlay already merged. That spares every run the work.

It also adds the schemas, but for the profiles', which `verlc schema` makes from the profiles themselves.
"""

import json
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class JsonCopies(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, str(Path(self.root, "compiler")))
        from verlc.core.files import read_bundled
        from verlc.upstream.profiles.profile import OVERLAYS, bundled_bugs, bundled_profile, profile_ids

        profiles = Path(self.root, "profiles")
        tables = [*profiles.glob("*.toml"), *profiles.glob("failures/*.toml")]
        copies = {file.relative_to(profiles).as_posix(): read_bundled(file) for file in tables}
        copies["bugs.toml"] = bundled_bugs()
        for release in profile_ids():
            copies |= {f"{release}/overlay/{name}.toml": bundled_profile(release).overlay(name) for name in OVERLAYS}
        self._folder = tempfile.TemporaryDirectory()
        for number, (name, content) in enumerate(copies.items()):
            copy = Path(self._folder.name, str(number))
            copy.write_text(json.dumps(content), encoding="utf-8")
            build_data["force_include"][str(copy)] = f"verlc/_data/profiles/{name}.json"
        for schema in sorted(Path(self.root).glob("schemas/*.json")):
            build_data["force_include"][str(schema)] = f"verlc/_data/schemas/{schema.name}"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
