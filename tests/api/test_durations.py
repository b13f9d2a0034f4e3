import pytest

from grove_backends.api.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("4h0m0s", 14400), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25), ("-.5m", -30)],
)
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "1d", "1 h", "h", "1h\n", "1e3s", "9999999h"])
def test_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)
