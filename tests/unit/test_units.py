import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.model.units import format_duration, format_memory, parse_duration, parse_memory


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("2d12h", 216000), ("12:00:00", 43200), ("3-00:00:00", 259200), ("2-12", 216000), ("2800", 168000)],
)
def test_a_jobs_time(text, seconds):
    assert parse_duration(text, bare_minutes=True) == seconds


@given(st.integers(0, 10**8))
def test_durations_read_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.integers(1, 10**8))
def test_amounts_of_memory_read_back(mebibytes):
    assert parse_memory(format_memory(mebibytes)) == mebibytes


@given(st.text("0123456789:-. dhmsGiBe²٣", max_size=10))
def test_any_text_is_an_amount_or_a_clear_refusal(text):
    for parse in (parse_duration, parse_memory):
        try:
            assert parse(text) >= 0
        except ValueError as error:
            assert "write" in str(error)
