"""The time that a build has left, and how it is shown."""

import io
import sys

import pytest

from torchrig._build.time_left import TimeLeft, time_left_text
from torchrig._cli import _building


def estimates(*counts):
    left = TimeLeft()
    return [left.estimate_s(*count) for count in counts]


def test_the_time_before_the_first_step_does_not_count():
    assert estimates((600, 1, 101), (610, 6, 101), (640, 21, 101)) == [None, None, 160]


def test_there_is_no_estimate_without_a_total_or_a_pace():
    assert estimates((0, 1, None), (100, 50, None)) == [None, None]
    assert estimates((0, 1, 9), (100, 2, 9), (200, 9, 9)) == [None] * 3


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(None, ""), (20, "under 2 min left"), (754, "about 13 min left"), (7190, "about 2 h 0 min left")],
)
def test_the_time_left_is_rounded(seconds, text):
    assert time_left_text(seconds) == text


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_log_and_a_terminal_both_show_the_time_left(monkeypatch, is_terminal):
    screen, clock = io.StringIO(), [0.0]
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(_building, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with _building.BuildTerminal("bash", yes=True).progress("Building") as report:
        report(1, 111)
        clock[0] = 60
        report(11, 111)
    assert "11/111" in screen.getvalue()
    assert "about 10 min left" in screen.getvalue()
