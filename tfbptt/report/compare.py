"""The page of `tfbptt compare`, from compare.json and its run folders alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tfbptt.core.records import COMPARISON, RESULT, Record, read_record
from tfbptt.core.stats import CONFIDENCE, SHARE, Limits, bounded, limits_of
from tfbptt.report import compare_figures as figures
from tfbptt.report.figures import Picture, over_seeds, picture
from tfbptt.report.page import number, with_interval, write_page
from tfbptt.report.style import looks, model_of


def write_compare_page(folder: Path) -> Path:
    record = read_record(folder / COMPARISON)
    styles = looks(arm["name"] for arm in record["arms"])
    arms = [
        arm
        | {"look": styles[arm["name"]]}
        | {"records": [read_record(folder / run / RESULT) for run in arm["runs"]]}
        for arm in record["arms"]
    ]
    metric = record["metric"] if record["metric"] == "accuracy" else record["metric"].upper()
    forced = f"{metric} ({record['unit']})" if record["unit"] else metric
    names = {"forced": forced, "free": forced}
    limits = dict.fromkeys(names, limits_of(record["metric"]))
    for arm in arms:
        arm |= {kind: bounded(arm[kind], limits[kind]) for kind in names}
    if record["metric"] == "nll":  # a free run has no likelihood, but a measure of its own
        names["free"], limits["free"] = "free run", SHARE
        for arm in arms:
            runs = [each["accuracy"].get("free_run") for each in arm["records"]]
            arm["free"] = over_seeds([each and each["value"] for each in runs], SHARE)
            if runs[0]:
                names["free"] = runs[0]["metric"].replace("_", " ")
    return write_page(
        folder,
        "compare.html",
        record=record,
        names=names,
        confidence=CONFIDENCE,
        scores=[_score_row(arm) for arm in arms],
        costs=[_cost_row(arm, record["pace"]) for arm in arms if arm["kind"] == "network"],
        settings=[[arm["name"], _settings(arm), arm["best_run"]] for arm in arms],
        pictures=_pictures(folder, record, arms, names, limits),
        samples=_samples(folder, record, arms),
    )


def _pictures(
    folder: Path,
    record: Record,
    arms: Sequence[Record],
    names: dict[str, str],
    limits: dict[str, Limits],
) -> dict[str, Picture]:
    made = {}

    def add(stem: str, draw: Callable[..., None], shown: Sequence[Record], **options: Any) -> None:
        rows = draw in (figures.draw_scores, figures.draw_span)
        height = 1.2 + 0.34 * len(shown) if rows else 4.2 + 0.13 * len(shown)
        if shown:
            made[stem] = picture(folder, stem, partial(draw, arms=shown, **options), height)

    for kind, name in names.items():
        ceiling = (record["ceiling"] or {}).get(kind)
        add(kind, figures.draw_scores, arms, kind=kind, name=name, ceiling=ceiling)
    finished = [arm for arm in arms if not arm["diverged"]]
    add("horizon", figures.draw_horizon, finished, name=names["free"], limits=limits["free"])
    if pace := record["pace"]:
        kind = "forced" if record["metric"] == "nll" else "free"
        timed = [arm for arm in arms if arm["name"] in pace["arms"]]
        add(
            "wall_time",
            figures.draw_pace,
            timed,
            kind=kind,
            name=names[kind],
            limits=limits[kind],
            target=pace["target"],
        )
    add("span", figures.draw_span, [arm for arm in arms if arm["span"] is not None])
    return made


def _samples(folder: Path, record: Record, arms: Sequence[Record]) -> dict[str, Picture]:
    """Of each model and of the baselines, the arm that is recommended or else validated best."""
    by_name, choice = {arm["name"]: arm for arm in arms}, record["recommendation"]
    made: dict[str, Picture] = {}
    for name in filter(None, [choice["arm"], *choice["ranking"]]):
        arm = by_name[name]
        sample = arm["records"][arm["runs"].index(arm["best_run"])]["accuracy"].get("sample")
        if sample and model_of(name) not in map(model_of, made):
            symbols = record["metric"] == "accuracy"
            draw = partial(figures.draw_sample, arm=arm, sample=sample, symbols=symbols)
            made[name] = picture(folder, f"prediction_{name}", draw, height=2.8)
    return made


def _score_row(arm: Record) -> list[str]:
    diverged = f"{arm['diverged']} of {len(arm['runs'])} diverged"
    return [
        arm["name"],
        diverged if arm["diverged"] else number(arm["validation"], 4),
        *(with_interval(arm[kind], 4) for kind in ("forced", "free")),
    ]


def _cost_row(arm: Record, pace: Record | None) -> list[str]:
    paced = pace["arms"].get(arm["name"], {}) if pace else {}
    return [
        arm["name"],
        arm["engine"],
        *(number(arm[key]) for key in ("parameters", "span", "step_ms", "train_s")),
        number(paced.get("score_in_time"), 4),
        number(paced.get("seconds_to_target")),
    ]


def _settings(arm: Record) -> str:
    return ", ".join(
        f"{key}={f'{value:g}' if isinstance(value, float) else value}"
        for key, value in arm["settings"].items()
        if value  # most options are off
    )
