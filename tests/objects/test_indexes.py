import pytest

from grove_backends.objects.indexes import read_indexes, write_indexes


@pytest.mark.parametrize(
    ("indexes", "text"), [([], ""), ([0], "0"), ([5, 0, 2, 1], "0-2,5"), ([1, 3, 4], "1,3-4")]
)
def test_indexes_read_back(indexes, text):
    assert write_indexes(indexes) == text
    assert read_indexes(text) == set(indexes)


@pytest.mark.parametrize("junk", ["x", "-1", "9-8", "2-99999999999", "0-1", "2-3-4", ""])
def test_what_we_did_not_write_is_left_out(junk):
    assert read_indexes(f"1,{junk},10") == {1, 10}
