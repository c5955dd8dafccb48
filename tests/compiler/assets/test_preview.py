"""A limited read of a dataset file."""

import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from tests.compiler.lint.local_files.jobs import EASYR1_ROW, VERL_ROW, write
from verlc.assets.data.parquet import Footer
from verlc.assets.data.preview import HEAD_BYTES, preview_of


def test_only_the_head_of_a_large_file_is_parsed(tmp_path):
    line = json.dumps(EASYR1_ROW | {"prompt": "x" * 1000}) + "\n"
    count = 2 * HEAD_BYTES // len(line)
    table = preview_of(write(tmp_path / "a.jsonl", line * count))
    assert table.rows == count
    assert 0 < len(table.sample) < count * 0.6


def _parquet(rows, **options):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, **options)
    return file


@given(
    st.lists(st.text(max_size=8), min_size=1, max_size=20),
    st.integers(1, 20),
    st.integers(0, 20),
    st.sampled_from(["1.0", "2.6"]),
)
def test_the_footer_agrees_with_pyarrow(sources, group_size, more_columns, version):
    more = {f"n{number}": 1.5 for number in range(more_columns)}
    file = _parquet(
        [VERL_ROW | more | {"data_source": each} for each in sources], row_group_size=group_size, version=version
    )
    footer = Footer(file)
    assert footer.rows == len(sources)
    assert footer.example == {"prompt": [], "data_source": "", "reward_model": {"ground_truth": ""}} | dict.fromkeys(
        more
    )
    assert {min(sources), max(sources)} <= footer.values["data_source"] <= set(sources)


@given(st.lists(st.tuples(st.integers(5, 900), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_footer_raises_nothing_else(damage):
    content = bytearray(_parquet([VERL_ROW], store_schema=False).getvalue())
    for from_end, byte in damage:
        content[-from_end % len(content)] = byte
    with suppress(ValueError):
        assert isinstance(Footer(io.BytesIO(content)).rows, int)
