"""Classes with `reset` and `step`."""

from pathlib import Path

import pytest

from tests.runtime.tools.conversing import call, own, playing, row
from verlc.core.errors import InputError

GUESS, CUSTOMER = own("Guess", "Customer")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_game_with_a_tool():
    with playing(environment=GUESS, environment_config={"praise": "good"}, functions=own("add")) as player:
        [(session, opening, replies)] = player.episodes(["3", call("add", a=6), "7"])
        assert opening == [{"role": "user", "content": "Go.\n\nGame 5."}]
        assert [[one["role"] for one in reply.messages] for reply in replies] == [["user"], ["tool"], []]
        assert [reply.score for reply in replies] == [-0.1, None, 1.0]
        assert (session.extra_fields, len(list(Path().glob("closed-*")))) == ({"verdict": "good"}, 1)
        [(_, _, (last,))] = player.episodes(["3"], limit=1)
        assert (last.score, last.messages) == (-0.1, [])


def test_an_async_environment_in_gymnasiums_style():
    with playing(environment=CUSTOMER) as player:
        [(session, opening, (first, last))] = player.episodes([call("add"), "bye"])
        assert [one["content"] for one in opening] == ["Sell.", "Go."]
        assert (first.messages[0]["content"], last.messages) == (call("add").upper(), [])
        assert session.extra_fields == {"mood": "calm"}
        [(_, opening, (reply,))] = player.episodes(["hello"], example=row(broken=True))
        assert (opening, reply.messages) == (row().messages, ())
        assert "`reset` failed" in reply.failure
        assert "KeyError" in reply.failure


def test_a_fault_ends_its_own_episode():
    with playing(environment=GUESS, timeout_seconds=0.5) as player:
        faults = {"raise": "no such page", "exit": "status 3", "sleep": "0.5 seconds", "megabyte": "characters"}
        *failed, (_, _, sound) = player.episodes(*([how] for how in faults), ["1", "2", "7"])
        for cause, (_, _, (reply,)) in zip(faults.values(), failed, strict=True):
            assert (cause in reply.failure, reply.messages) == (True, [])
        assert [reply.score for reply in sound] == [-0.1, -0.1, 1.0]
        assert "status 4" in player.episodes(["die"])[0][2][0].failure
        assert player.episodes(["7"])[0][2][0].score == 1.0


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        ("def reset(self): ...", {}, "no method `step`"),
        ("def reset(self, level): ...\n  step = reset", {}, "'level'.*\n.*may take any of seed"),
        ("def reset(self): ...\n  step = reset", {"size": 3}, "environment_config.*'size'"),
    ],
)
def test_a_class_that_cannot_work_is_refused(source, config, message):
    Path("e.py").write_text(f"class E:\n  {source}\n")
    with pytest.raises(InputError, match=message), playing(environment="e.py:E", environment_config=config):
        pass
