from dataclasses import dataclass

import click

from verlc.core.results import jsonable
from verlc.core.tables import aligned, markdown_table


def test_columns_line_up_whatever_their_colour():
    rows = [(click.style("a", bold=True), "10", "x"), ("long", "2")]
    assert list(map(click.unstyle, aligned(rows, right=[1], indent=" "))) == [" a     10  x", " long   2"]


def test_a_markdown_table():
    assert markdown_table(["a", "b"], [["1", "2"]]) == ["| a | b |", "|---|---|", "| 1 | 2 |"]


def test_a_result_as_json():
    @dataclass
    class Result:
        from_: str | None
        figures: tuple[float, ...] = ()
        note: str | None = None

    assert jsonable(Result(None, (1.5, float("-inf")))) == {"from": None, "figures": [1.5, "-inf"]}
    assert jsonable([Result("a", note="b")]) == [{"from": "a", "figures": [], "note": "b"}]
