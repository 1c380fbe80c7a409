"""A comparison's scores and predictions for each target and each group."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tfbptt.core.records import Record
from tfbptt.report.compare_figures import draw_sample
from tfbptt.report.figures import picture
from tfbptt.report.page import number
from tfbptt.report.style import model_of

_MOST_ROWS = 30


def by_target_and_group(folder: Path, record: Record, arms: Sequence[Record]) -> Record:
    """For the recommended arm, and the first-ranked of each other model and of the baselines."""
    by_name, choice = {arm["name"]: arm for arm in arms}, record["recommendation"]
    leaders: dict[str | None, Record] = {}
    for name in filter(None, [choice["arm"], *choice["ranking"]]):
        if not by_name[name]["diverged"]:
            leaders.setdefault(model_of(name), by_name[name])
    if not (shown := list(leaders.values())):
        return {"breakdowns": [], "other_samples": {}}
    first = shown[0]
    accuracy = first["best"]["accuracy"]
    samples = (
        [accuracy["sample"], *accuracy["other_samples"]] if "other_samples" in accuracy else []
    )
    pictures = {
        ", ".join(filter(None, (each["target"], each.get("group")))): picture(
            folder, f"part_{n}", partial(draw_sample, arm=first, sample=each, symbols=False), 2.4
        )
        for n, each in enumerate(samples)
    }
    tables = (_breakdown(shown, kind) for kind in ("target", "group"))
    return {"breakdowns": list(filter(None, tables)), "other_samples": pictures}


def _breakdown(arms: Sequence[Record], kind: str) -> Record | None:
    runs = [[run["accuracy"].get(f"free_by_{kind}") for run in arm["records"]] for arm in arms]
    if not all(map(all, runs)):
        return None
    means = {
        name: [statistics.fmean(run[name] for run in seeds) for seeds in runs]
        for name, score in runs[0][0].items()
        if score is not None
    }
    names = list(means)
    if len(names) > _MOST_ROWS:
        names = sorted(names, key=lambda name: -means[name][0])[:_MOST_ROWS]
    return {
        "header": [kind.capitalize(), *(arm["name"] for arm in arms)],
        "rows": [[name, *(number(each, 4) for each in means[name])] for name in names],
        "more": len(means) - len(names),
    }
