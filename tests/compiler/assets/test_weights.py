import pytest

from verlc.assets.weights import largest_tensor

# As safetensors 0.8.0 saves a float16 matrix of 2 x 3, a vector of 4 and a note.
SAVED = (
    b'\x90\x00\x00\x00\x00\x00\x00\x00{"__metadata__":{"note":"x"},"a":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},'
    b'"b":{"dtype":"F16","shape":[4],"data_offsets":[12,20]}}    '
) + bytes(20)


@pytest.mark.parametrize(
    "other",
    [
        b"",
        SAVED[:40],
        b"version https://git-lfs.github.com/spec/v1\n",
        b"\x02" + bytes(7) + b"[]",
        b"\x17" + bytes(7) + b'{"a":{"shape":["9",9]}}',
    ],
)
def test_the_largest_tensor_is_found_beside_a_file_that_cannot_be_read(tmp_path, other):
    (tmp_path / "model-1.safetensors").write_bytes(other)
    (tmp_path / "model-2.safetensors").write_bytes(SAVED)
    assert largest_tensor(tmp_path) == 6


def test_only_the_models_own_files_count(tmp_path):
    (tmp_path / "consolidated.safetensors").write_bytes(SAVED)
    assert largest_tensor(tmp_path) == 0
