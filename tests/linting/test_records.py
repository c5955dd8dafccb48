"""The light classes that stand in for dataclasses."""

import pickle

import pytest

from verlc import Diagnostic
from verlc.records import replace

FOUND = Diagnostic("code", "error", "message", None, help="remedy")


def test_a_diagnostic_is_a_value():
    same = Diagnostic("code", "error", "message", None, (), "remedy")
    other = replace(FOUND, severity="warning")
    assert {FOUND, same, pickle.loads(pickle.dumps(FOUND)), other} == {FOUND, other} != {FOUND}
    assert (other.severity, other.help, FOUND.severity) == ("warning", "remedy", "error")
    assert "help='remedy'" in repr(FOUND)
    with pytest.raises(AttributeError):
        FOUND.code = "other"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Diagnostic("code", "error"),
        lambda: Diagnostic(*range(8)),
        lambda: Diagnostic("code", "error", "message", None, code="twice"),
        lambda: replace(FOUND, colour="red"),
    ],
)
def test_wrong_fields_are_refused(mistake):
    with pytest.raises(TypeError, match="takes the fields code, severity"):
        mistake()
