"""A real MCP server over stdio."""

import sys
from pathlib import Path

import pytest

from tests.runtime.tools.conversing import HERE, call, playing, row
from tests.runtime.tools.test_functions import has_ended
from verlc.core.errors import InputError

TOKEN = "Hq27wLp93XvB0sTn5Rd"
ENV = {"GREETING": "${SALUTE}", "SERVICE_TOKEN": TOKEN}
SERVER = {"command": sys.executable, "args": [str(HERE / "mcp_server.py")], "env": ENV}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SALUTE", "Hello")
    yield
    assert all(has_ended(int(file.name.partition("-")[2])) for file in Path().glob("server-*"))


def test_its_tools_are_offered_and_called():
    with playing(mcp_servers={"s": SERVER}) as player:
        greet, _ = (one["function"] for one in player.interaction.schemas(row()))
        assert (greet["description"], greet["parameters"]["required"]) == ("Greet someone.", ["name"])
        hello, refused, wrong = player.ask(call("greet", name="Ada"), call("fail", how="raise"), call("greet"))
        assert (hello, refused[1], wrong[1]) == (("Hello, Ada", None), "raised", "raised")
        assert refused[0].startswith("Error executing tool 'fail': refused")
        assert TOKEN not in f"{refused}{player.warnings}{player.interaction.identities}"


@pytest.mark.slow
@pytest.mark.parametrize(("how", "kind"), [("die", "crashed"), ("hang", "timeout")])
def test_a_server_that_dies_or_hangs_is_started_again(how, kind):
    with playing(mcp_servers={"s": SERVER}, timeout_seconds=2) as player:
        assert player.ask(call("fail", how=how))[0][1] == kind
        assert player.ask(call("greet", name="Ada")) == [("Hello, Ada", None)]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["no-such-program", "false"])
def test_a_server_that_cannot_start_is_refused(command):
    with (
        pytest.raises(InputError, match=r"mcp_servers\.s` cannot be started"),
        playing(mcp_servers={"s": {"command": command}}),
    ):
        pass
