"""The last column of a comparison's coverage says how far ahead it is."""

import pytest

from tfbptt.report.compare_tables import coverage_table


@pytest.mark.parametrize(
    ("ends", "title", "cells"),
    [
        ([{}, {}], "the long run", ["80%", "80%"]),
        ([{"ahead": 32}] * 2, "32 ahead, where they end", ["80%", "80%"]),
        (
            [{}, {"ahead": 8}],
            "furthest ahead",
            ["80% (the long run)", "80% (8 ahead, where they end)"],
        ),
    ],
)
def test_intervals_that_end_are_not_called_the_long_run(ends, title, cells):
    shares = {"level": 90, "first": 0.9, "last": 0.8}
    arms = [{"name": str(n), "coverage": shares | each} for n, each in enumerate(ends)]
    _, table = coverage_table({"horizon": None, "arms": arms})
    assert (table.header[-1], [row[-1] for row in table.rows]) == (title, cells)
