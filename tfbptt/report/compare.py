"""The page of `tfbptt compare`, from compare.json and its run folders alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tfbptt.core.records import COMPARISON, RESULT, Record, read_record
from tfbptt.core.stats import CONFIDENCE, SHARE, bounded, limits_of
from tfbptt.report import compare_figures as figures
from tfbptt.report.attractors import long_runs
from tfbptt.report.compare_parts import by_target_and_group
from tfbptt.report.compare_times import cost_table, on_one_machine
from tfbptt.report.figures import Picture, over_seeds, picture
from tfbptt.report.page import number, with_interval, write_page
from tfbptt.report.style import looks, model_of

_FEWEST_RESIDUALS = 8


def write_compare_page(folder: Path) -> Path:
    record = read_record(folder / COMPARISON)
    styles = looks(arm["name"] for arm in record["arms"])
    arms = []
    for arm in record["arms"]:
        runs = {run: read_record(folder / run / RESULT) for run in arm["runs"]}
        best, look = runs[arm["best_run"]], styles[arm["name"]]
        arms.append(arm | {"records": list(runs.values()), "best": best, "look": look})
    metric = record["metric"] if record["metric"] == "accuracy" else record["metric"].upper()
    forced = f"{metric} ({record['unit']})" if record["unit"] else metric
    names = {"forced": forced, "free": forced}
    limits = dict.fromkeys(names, limits_of(record["metric"]))
    for arm in arms:
        arm |= {kind: bounded(arm[kind], limits[kind]) for kind in names}
    if record["metric"] == "nll":  # a free run has no likelihood, but a measure of its own
        names["free"], limits["free"] = "free run", SHARE
        for arm in arms:
            free = [each["accuracy"].get("free_run") for each in arm["records"]]
            arm["free"] = over_seeds([each and each["value"] for each in free], SHARE)
            if free[0]:
                names["free"] = free[0]["metric"].replace("_", " ")
    pictures = _rows(folder, record, arms, names)
    if asked := [each for each in record.get("findings", ()) if each["ratio"]["mean"]]:
        draw = partial(figures.draw_findings, findings=asked)
        pictures["findings"] = picture(folder, "findings", draw, 1.3 + 0.5 * len(asked))
    finished = [arm for arm in arms if not arm["diverged"]]
    long_run = any(_is_one_long_run(record, arm) for arm in finished)
    if finished:
        pooled_as = record["metric"] if long_run else None
        pictures["horizon"] = figures.horizon(
            folder, finished, names["free"], limits["free"], pooled_as
        )
    costs = cost_table(
        [arm for arm in arms if arm["kind"] == "network"], record["pace"], record.get("race")
    )
    timed, timed_on = on_one_machine([arm for arm in finished if arm["kind"] == "network"])
    if timed:
        kind = "forced" if record["metric"] == "nll" else "free"
        target = costs["pace"] and costs["pace"]["target"]
        pictures["wall_time"] = figures.wall_time(
            folder, timed, kind, names[kind], limits[kind], target
        )
    samples, residuals = _samples(folder, record, arms)
    return write_page(
        folder,
        "compare.html",
        record=record,
        names=names,
        confidence=CONFIDENCE,
        scores=[_score_row(arm) for arm in arms],
        costs=costs,
        settings=[[arm["name"], _settings(arm), arm["best_run"]] for arm in arms],
        pictures=pictures,
        long_run=long_run,
        timed_on=timed_on,
        samples=samples,
        residuals=residuals,
        long_runs=long_runs(folder, arms),
        **by_target_and_group(folder, record, arms),
    )


def _is_one_long_run(record: Record, arm: Record) -> bool:
    """Whether the free run starts only once, and is so long that `by_horizon` pools its steps.

    A point's error then says more about the rows that fall there than about the distance ahead.
    """
    steps = arm["records"][0]["accuracy"]["by_horizon"]["steps"]
    return record["horizon"] is None and steps[-1] > len(steps) + steps[0] - 1


def _rows(
    folder: Path, record: Record, arms: Sequence[Record], names: dict[str, str]
) -> dict[str, Picture]:
    """The figures that have a row for each arm."""

    def made(stem: str, draw: Callable[..., None], rows: Sequence[Record], **options: Any) -> Any:
        return picture(folder, stem, partial(draw, arms=rows, **options), 1.2 + 0.34 * len(rows))

    ceilings = record["ceiling"] or {}
    return {
        kind: made(
            kind, figures.draw_scores, arms, kind=kind, name=name, ceiling=ceilings.get(kind)
        )
        for kind, name in names.items()
    } | {"span": made("span", figures.draw_span, [arm for arm in arms if arm["span"] is not None])}


def _samples(
    folder: Path, record: Record, arms: Sequence[Record]
) -> tuple[dict[str, Picture], dict[str, Picture]]:
    """Predictions of each model's first-ranked arm, and residuals of the first network alone.

    The first baseline has both.
    """
    by_name, choice = {arm["name"]: arm for arm in arms}, record["recommendation"]
    symbols = record["metric"] == "accuracy"
    predictions: dict[str, Picture] = {}
    residuals: dict[str, Picture] = {}
    for name in filter(None, [choice["arm"], *choice["ranking"]]):
        arm = by_name[name]
        sample = arm["best"]["accuracy"].get("sample")
        if sample and model_of(name) not in map(model_of, predictions):
            draw = partial(figures.draw_sample, arm=arm, sample=sample, symbols=symbols)
            predictions[name] = picture(folder, f"prediction_{name}", draw, height=2.8)
            known = sum(each is not None for each in sample["truth"])
            first = all(by_name[each]["kind"] != arm["kind"] for each in residuals)
            if first and not symbols and known >= _FEWEST_RESIDUALS:
                draw = partial(figures.draw_residuals, arm=arm, sample=sample)
                residuals[name] = picture(folder, f"residuals_{name}", draw, height=4.6)
    return predictions, residuals


def _score_row(arm: Record) -> list[str]:
    diverged = f"{arm['diverged']} of {len(arm['runs'])} diverged"
    return [
        arm["name"],
        diverged if arm["diverged"] else number(arm["validation"], 4),
        *(with_interval(arm[kind], 4) for kind in ("forced", "free")),
    ]


def _settings(arm: Record) -> str:
    return ", ".join(
        f"{key}={f'{value:g}' if isinstance(value, float) else value}"
        for key, value in arm["settings"].items()
        if value  # most options are off
    )
