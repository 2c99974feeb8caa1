"""What needs no server."""

import csv
from datetime import UTC, datetime

import pytest

from toolfleet.admin.causes import cause_in
from toolfleet.admin.times import parse_time
from toolfleet.admin.usage import Usage, as_csv
from toolfleet.console.text import clock
from toolfleet.worker.call.decisions import unknown_because

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed", [clock(NOON), " 2030-01-31  12:00 ", "2030-01-31 12:00 utc", "2030-01-31T13:00+01:00"]
)
def test_a_time_is_read_as_people_and_the_console_write_it(typed):
    assert parse_time(typed) == NOON


def test_a_date_is_its_midnight_and_an_age_is_read_as_the_console_shows_it():
    assert parse_time("2030-01-31") == NOON.replace(hour=0)
    assert (parse_time("1 h 5 min ago") - parse_time("2h")).total_seconds() == pytest.approx(3300, abs=100)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "1e5", "TRUE", "mar-1"])
def test_a_name_that_a_spreadsheet_would_convert_is_marked_as_text(name):
    _, row = csv.reader(as_csv([Usage(name, "send_email", 1, 2, 0.5)]).splitlines())
    assert row == [f"'{name}", "send_email", "1", "2", "0.5"]


@pytest.mark.parametrize("why", ["lapsed", "forgotten", "earlier", "stopped", "cancelled", "deadline", "overdue"])
def test_a_letter_has_the_cause_that_the_ledger_gives_its_call(why):
    assert cause_in(unknown_because(why, None).detail) == cause_in("", why) == why
