"""A reader who does what a page shows, from top to bottom, in a scratch folder."""

import json
import os
import re
from contextlib import contextmanager
from unittest import mock

import pytest
import yaml
from click.testing import CliRunner

from tests.manual.elsewhere import PROGRAMS, excuse_for
from tests.manual.project import furnish, write
from tests.manual.shell import Answer, Shell
from verlc.cli.main import main
from verlc.core.files import parse_toml

_PARSERS = {"json": json.loads, "toml": parse_toml, "yaml": yaml.safe_load}
_ONLY_SHOWN = ("text", "lua", "js")
_OF_A_FRAGMENT = "missing-value,unset-input"


class Reader:
    def __init__(self, scratch, fixture):
        self.folder, self.home, self._fixture = scratch / "project", scratch / "home", fixture
        self.shell = Shell(self.folder, self.home, PROGRAMS, self._answer)
        self.ran, self.excused, self._failed = [], [], []
        self._names = {}

    def follow(self, page):
        commands = "\n".join(f"> {block.file}" if block.file else block.text for block in page.blocks)
        furnish(self.folder, self.home, commands, self._fixture)
        for block in page.blocks:
            try:
                self._take(block)
            except AssertionError as error:
                raise AssertionError(f"{block.place}: {error}") from error

    def _take(self, block):
        if block.file:
            write(self.folder, {block.file: block.text})
        if block.language == "sh" and block.file:
            self._succeed(f"verlc lint --strict {block.file}")
        elif block.language == "sh" and re.search(r"^python3? -m verl\.", block.text, re.MULTILINE):
            write(self.home, {"fragment.sh": block.text})
            self._succeed(f"verlc lint --strict --ignore {_OF_A_FRAGMENT} ~/fragment.sh")
        elif block.language == "sh":
            self._succeed(block.text)
        elif block.language == "console":
            self._compare(block.text)
        elif block.language == "python":
            with self._inside(self.folder, {"HOME": str(self.home)}):
                exec(compile(block.text, block.place, "exec"), self._names)
        elif block.language in _PARSERS:
            _PARSERS[block.language](block.text)
        else:
            assert block.language in _ONLY_SHOWN, f"a block of `{block.language}` would go untested"
            assert not re.search(r"^(\$ |verlc [a-z])", block.text, re.MULTILINE), "label commands `sh` or `console`"

    def _succeed(self, text):
        self._failed.clear()
        status, shown = self.shell.run(text)
        assert (status, self._failed) == (0, []), f"a command failed:\n{shown}"

    def _compare(self, transcript):
        """`...` stands for any lines where it is alone, and otherwise for any part of its line."""
        before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*)\n", transcript, flags=re.MULTILINE)
        assert steps, "there is no command"
        assert not before, "there is output before the first command"
        for command, expected in zip(steps[::2], steps[1::2], strict=True):
            _, shown = self.shell.run(command)
            lines = (re.escape(line.rstrip()).replace(r"\.\.\.", ".*") for line in expected.strip("\n").splitlines())
            pattern = "".join(r"(?:.*\n)*" if line == ".*" else rf"{line} *\n" for line in lines)
            assert re.fullmatch(pattern, shown.strip("\n") + "\n" * bool(shown)), f"`{command}` prints:\n{shown}"

    def _answer(self, call):
        line = " ".join([call.program, *call.words])
        with self._inside(call.folder, call.variables):
            if excuse := excuse_for(call):
                self.excused.append((line, excuse))
                try:
                    output = excuse.check(call) or ""
                except AssertionError as error:
                    raise AssertionError(f"`{line}` is wrong: {error}") from error
                return Answer(0, output, "", output)
            assert call.program == "verlc", f"`{line}` can be neither run nor checked; see elsewhere.py"
            result = CliRunner().invoke(main, call.words, call.input, catch_exceptions=False, prog_name="verlc")
        self.ran.append(line)
        self._failed += [line] * bool(result.exit_code)
        return Answer(result.exit_code, result.stdout, result.stderr, result.output)

    @contextmanager
    def _inside(self, folder, variables):
        kept = {name: os.environ[name] for name in ("PATH", "TMPDIR", "VERLC_CACHE_DIR") if name in os.environ}
        with pytest.MonkeyPatch.context() as patch:
            # The hub's client reads the environment once, as it is imported, and other tests must get the real one.
            patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
            patch.chdir(folder)
            with mock.patch.dict(os.environ, variables | kept, clear=True):
                yield
