"""An edited file is still the user's file."""

import errno
import os
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import write_script

EDITS = [["lint", "--fix"], ["migrate", "--to", "verl-0.9.1", "--write"]]
GRAD_CLIP = "actor_rollout_ref.actor.grad_clip=0.5"


def outdated(edit):
    release = "verl-0.9.0" if edit[0] == "lint" else "verl-0.7.1"
    return Path(write_script(GRAD_CLIP, before=f"# verlc: profile={release}"))


@pytest.mark.parametrize("edit", EDITS)
def test_a_hard_link_gets_the_change_too(verlc, edit):
    path = outdated(edit)
    Path("twin").hardlink_to(path)
    verlc(*edit, path)
    assert ("clip_grad" in Path("twin").read_text(), path.samefile("twin")) == (True, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("may_give_away", [True, False])
def test_the_owner_stays(verlc, monkeypatch, edit, may_give_away):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    path = outdated(edit)
    os.chown(path, 1234, 5678)
    path.chmod(0o775)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    verlc(*edit, path)
    assert "clip_grad" in path.read_text()
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (1234, 5678, 0o775)
    assert list(Path().iterdir()) == [path]


def test_a_script_that_is_running_reads_on_in_its_old_text(verlc):
    path = outdated(EDITS[0])
    with path.open() as running:
        verlc("lint", "--fix", path)
        assert (GRAD_CLIP in running.read(), GRAD_CLIP in path.read_text()) == (True, False)


def test_a_full_disk_leaves_every_file_as_it_was(verlc, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    text = outdated(EDITS[0]).read_text()
    Path("second.sh").write_text(text)
    Path("twin").hardlink_to("second.sh")
    monkeypatch.setattr(os, "fsync", full)
    result = verlc("lint", "--fix", "run.sh", "second.sh")
    assert (result.exit_code, "cannot write second.sh: No space" in result.stderr) == (2, True)
    assert Path("run.sh").read_text() == Path("second.sh").read_text() == text
