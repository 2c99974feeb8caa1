"""An hour of figures as the bars of three small charts. No I/O."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolfleet.admin.activity import Series
from toolfleet.console import text

HEIGHT = 30
_LOWEST_BAR = 1.5


class Bar(NamedTuple):
    minute: int
    height: float
    """Of HEIGHT."""
    label: str


class Chart(NamedTuple):
    bars: list[Bar]
    peak: str
    """The highest bar's label."""


def of(series: Series) -> tuple[Chart, Chart, Chart]:
    """Calls, failures and running time. Each chart has a scale of its own, from zero."""
    minutes = series.minutes
    worrying = max(sums.calls for sums in minutes) / 10  # one failure among thousands should not fill the chart
    return (
        _chart(series, [sums.calls for sums in minutes], "{:,} call(s)".format),
        _chart(series, [sums.failed for sums in minutes], "{:,} failed".format, worrying),
        _chart(series, [sums.milliseconds(0.95) or 0 for sums in minutes], text.duration),
    )


def _chart(series: Series, values: Sequence[float], words: Callable[[float], str], least_top: float = 0) -> Chart:
    most, bars = max(values), []
    for minute, value in enumerate(values):
        if value:
            height = round(max(HEIGHT * value / max(most, least_top), _LOWEST_BAR), 1)
            bars.append(Bar(minute, height, f"{words(value)} at {text.minute(series.time_of(minute))}"))
    return Chart(bars, next((bar.label for bar in bars if values[bar.minute] == most), ""))
