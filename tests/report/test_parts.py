from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv, to_rgb
from matplotlib.figure import Figure as Canvas

from tfbptt.core.figures import Figure, Panel, Series, counted
from tfbptt.report.numbers import number, with_interval
from tfbptt.report.render import lay_out, render
from tfbptt.report.style import MODELS, look_of


def texts(file):
    return ["".join(each.itertext()) for each in ElementTree.parse(file).findall(".//{*}text")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "$a_b$ in $", "_first", "温度"])
def test_a_users_text_stays_text_in_a_figure(tmp_path, name):
    series = [Series(name, "", counted([1e-9, 2]), [1, 2])]
    figure = Figure("../" + name, [Panel(name, "y", series, "bell\a", log_y=True)])
    with matplotlib.rc_context({"text.usetex": True}):
        made = render(figure, tmp_path)
    assert (tmp_path / made.file).resolve().parent == tmp_path / "figures"
    found = texts(tmp_path / made.file)
    assert found.count(name) == 2
    assert not any("mathdefault" in each for each in found)
    assert "<script" not in made.svg


def test_colour_goes_to_whatever_differs_between_the_lines():
    arms = ["hybrid", "hybrid+never", "hybrid+scheduled", "hybrid+blend", "output_recurrent"]
    every = [Series(each, None, [], [1]) for each in (*arms, "mean", "linear")]
    found = {each.name: look_of(each, every) for each in every}
    hues = sorted(rgb_to_hsv(to_rgb(found[each]["color"]))[0] for each in arms)
    assert min(np.diff(hues)) > 0.03
    assert len({found[each]["marker"] for each in arms}) == len(arms)
    assert len({(each["color"], each["marker"]) for each in found.values()}) == len(found)
    assert [found[each]["color"] for each in MODELS if each in found] == ["#D55E00", "#009E73"]


def axes_of(*panels):
    lay_out(Figure("name", panels)).draw(canvas := Canvas(figsize=(5.6, 4), dpi=72))
    return canvas.axes


def test_panels_with_one_y_share_an_axis_that_holds_the_means_and_no_wide_interval():
    wide = [{"mean": 2.0, "low": -500, "high": 504}]
    first, second = axes_of(
        Panel("x", "error", [Series("a", "", wide, [1])], view_y="score"),
        Panel("x", "error", [Series("b", "", counted([6.0]), [1])], view_y="score"),
    )
    assert first.get_ylim() == second.get_ylim() == (0, 8)


def test_a_ratio_is_seen_with_1_and_with_its_band():
    rows = [Series("a over b", "", [{"mean": 3.0, "low": 2.5, "high": 1e6}])]
    [axes] = axes_of(Panel("ratio", None, rows, view_x="ratio", shaded=(0.9, 1.1)))
    low, high = axes.get_xlim()
    assert (axes.get_xscale(), low < 0.9, 3 < high < 10) == ("log", True, True)


def test_ticks_are_thinned_until_their_labels_fit():
    x = [10_000 * n for n in range(1, 21)]
    [axes] = axes_of(Panel("x", "y", [Series("a", "", counted(x), x)], ticks=x))
    assert list(axes.get_xticks()) == x[::3]


def test_numbers():
    assert [number(each) for each in (None, 0.12345, 999.7, 12345.6)] == [
        "–",
        "0.123",
        "1,000",
        "12,346",
    ]
    assert with_interval({"mean": 1.0, "low": 0.5, "high": 1.5}) == "1 (0.5 to 1.5)"
    assert with_interval({"mean": 1.0, "low": None, "high": None}) == "1"
