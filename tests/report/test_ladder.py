"""The ladder of a sweep over the unroll length. The records are a real one's, with keys changed."""

import itertools

import matplotlib.style
import pytest
from matplotlib.figure import Figure as Canvas
from matplotlib.text import Text

from tfbptt.report import render
from tfbptt.report.runs.collect import collect
from tfbptt.report.runs.figures import figures_of
from tfbptt.report.runs.groups import sections

WHOLE = 12


@pytest.fixture
def rung(add):
    """A run whose free error is the unroll length that it used, or else `free`."""

    def write(rule, unroll=None, model="hybrid", seed=0, free=None, **more):
        used = 1 if rule == "always" else min(unroll or WHOLE, WHOLE)
        asked = {"name": rule} | ({} if rule == "always" else {"unroll": unroll})
        keys = {"config__forcing": asked, "forcing": {"name": rule, "unroll": used}}
        keys |= {"accuracy__by_horizon": {"steps": [1, 2], "free": [used, 2 * used]}}
        keys |= {"config__data__length": 99, "accuracy__free": free or used}
        add(seed, config__model__name=model, **keys | more)

    return write


def lines(axes):
    named = (each for each in axes.lines if not each.get_label().startswith("_"))
    return {each.get_label(): [tuple(xy) for xy in each.get_xydata()] for each in named}


def test_teacher_forcing_starts_each_rules_line_and_the_default_ends_it(rung, drawn):
    rung("always")
    rung("always", model="hidden_recurrent", free=7)
    for rule, unroll in itertools.product(("never", "detached"), (4, None)):
        rung(rule, unroll)
    found, _ = drawn("ladder", "ahead")
    assert list(found["ladder"]) == ["Free error, test", "Step time", "Span", "Memory"]
    error = found["ladder"]["Free error, test"]
    assert lines(error) == {
        "hidden_recurrent": [(1, 7), (4, 7), (WHOLE, 7)],
        "hybrid+never": [(1, 1), (4, 4), (WHOLE, WHOLE)],
        "hybrid+detached": [(1, 1), (4, 4), (WHOLE, WHOLE)],
    }
    assert [each.get_text() for each in error.texts] == ["teacher forcing", "full BPTT"]
    assert lines(found["ahead"]["hybrid+never"]) == {
        f"K = {k}": [(1, k), (2, 2 * k)] for k in (1, 4, WHOLE)
    }


@pytest.mark.parametrize(
    ("rule", "longest", "end"),
    [("never", 8, "towards BPTT"), ("never", 50, "full BPTT"), ("detached", 50, "closed loop")],
)
def test_only_the_whole_loop_with_its_gradient_is_called_full_bptt(rule, longest, end, rung, drawn):
    rung(rule, 2)
    rung(rule, longest)
    axes = drawn("ladder")[0]["ladder"]["Span"]
    assert (axes.texts[1].get_text(), list(axes.get_xticks())) == (end, [1, 2, min(longest, WHOLE)])


def test_another_key_gives_lines_and_a_task_gives_ladders(rung, drawn):
    for noise, width in itertools.product((0.1, 0.2), (4, 8)):
        keys = {"config__model__width": width, "config__data__noise": noise}
        rung("always", free=width + noise, **keys)
        rung("never", 2, **keys)
    found, _ = drawn("ladder-0.2", labels={"8": "wide"})
    assert lines(found["ladder-0.2"]["Free error, test"]) == {
        "hybrid+never width=4": [(1, 4.2), (2, 2)],
        "hybrid+never wide": [(1, 8.2), (2, 2)],
    }


def test_curves_keep_teacher_forcing_and_a_row_has_the_paretos_colour(rung, drawn):
    def colours(name):
        [axes] = drawn(name)[0][name].values()
        return {each.get_label(): each.get_color() for each in axes.lines}

    for rule, unroll in itertools.product(("never", "detached"), (1, 2, 4)):
        rung(rule, unroll, validation__score=1 / unroll)
    assert len(colours("curves")) == 6 and colours("curves").items() <= colours("pareto").items()
    for rule, unroll in itertools.product(("never", "detached"), (5, 6, 7)):
        rung(rule, unroll, validation__score=1 / unroll)
    assert "hybrid+never K=1" in colours("curves")


def test_rules_alone_make_no_ladder(rung, drawn):
    rung("always")
    rung("never")
    assert list(drawn("ladder", "free")[0]) == ["free"]


def misplaced_texts(figure, columns):
    """The texts that leave the figure, that lie on another, or that were cut short."""
    drawing = render.lay_out(figure, columns)
    with matplotlib.style.context(render._STYLE):
        canvas = Canvas(figsize=(drawing.width, drawing.height), dpi=72, layout="constrained")
        drawing.draw(canvas)
        canvas.draw_without_rendering()
        unseen = {
            label
            for axes in canvas.axes
            for axis in (axes.xaxis, axes.yaxis)
            for tick in axis.majorTicks
            if tick not in axis._update_ticks()
            for label in (tick.label1, tick.label2)
        }
        texts = [e for e in canvas.findobj(Text) if e.get_visible() and e.get_text().strip()]
        boxes = [(e.get_text(), e.get_window_extent().padded(-1)) for e in texts if e not in unseen]
    inside = canvas.bbox.contains
    found = [t for t, box in boxes if "…" in t or not (inside(*box.min) and inside(*box.max))]
    return found + [(a, b) for (a, p), (b, q) in itertools.combinations(boxes, 2) if p.overlaps(q)]


@pytest.mark.slow
@pytest.mark.parametrize("unrolls", [[None], [1, 2, 3, 4, 8, 11, None]])
def test_no_text_overlaps_or_is_clipped(unrolls, rung, tmp_path):
    networks = [{"_target_": f"mine.{each}"} for each in ("ResidualConvolutionalStepper", "UNet")]
    for network, rule, k in itertools.product(networks, ("never", "detached"), unrolls):
        for seed in range(3):
            rung(rule, k, "output_recurrent", seed, 1 + seed, config__model__network=network)
    [section] = sections(collect([tmp_path]).runs)
    for figure in figures_of(section):
        for columns in {None, 2 if len(figure.panels) > 2 else None}:
            assert misplaced_texts(figure, columns) == [], figure.name
