"""`tfbptt compare`."""

import textwrap
from dataclasses import fields
from pathlib import Path

from tfbptt.cli.app import run_command
from tfbptt.cli.display import console, figure, print_table, say
from tfbptt.cli.launch import run_as_configured
from tfbptt.cli.schema import settings_from, source_from, typed
from tfbptt.core.errors import UserError
from tfbptt.core.records import COMPARISON, Record
from tfbptt.core.stats import bounded, limits_of

# Setting one of these keys takes its subject out of the tuning.
_TUNED_AS = {
    "lr": "lr",
    "model.output_lags": "lags",
    "model.input_lags": "lags",
    "model.difference": "difference",
    "model.per_target": "per_target",
}


def main(arguments: list[str]) -> int:
    given = {each.partition("=")[0].lstrip("+") for each in arguments}
    if given & {"model", "forcing"}:
        raise UserError(
            "compare trains every model, with and without forcing. To choose among them, write "
            "arms=[hybrid,output_recurrent+never]; to train one, use `tfbptt train`."
        )
    fixed = {_TUNED_AS.get(each) for each in given}

    def task(keys: Record, folder: Path) -> int:
        from tfbptt.compare.plan import Plan  # loads torch, which --help does without
        from tfbptt.compare.run import compare
        from tfbptt.report.compare import write_compare_page

        plan = typed(Plan, {each.name: keys.pop(each.name) for each in fields(Plan)})
        plan.tune = [each for each in plan.tune if each not in fixed]
        source = source_from(keys.pop("data"))
        show(compare(source, settings_from(keys), plan, folder, run_as_configured))
        say(f"Record: {folder / COMPARISON}")
        say(f"Report: {write_compare_page(folder)}")
        return 0

    return run_command("compare", task, arguments)


def show(record: Record) -> None:
    unit = f" ({record['unit']})" if record["unit"] else ""
    seeds, trials = len(record["seeds"]), record["trials"]
    spread = f"mean ± 95% interval over {seeds} seeds" if seeds > 1 else "one seed"
    tuned = f", the best of {trials} trials for each arm" if trials > 1 else ""
    say(f"\n{record['data']['name']}: {record['metric']}{unit}, {spread}{tuned}")
    horizon = record["horizon"]
    run = f"{horizon:,} step{'s' * (horizon > 1)} from each origin" if horizon else "one long run"
    say(f"forced: one step ahead; free: {run} on the model's own outputs\n")
    rows = [
        [
            arm["name"],
            f"{arm['diverged']} diverged" if arm["diverged"] else figure(arm["validation"]),
            *(_interval(arm[kind], record["metric"]) for kind in ("forced", "free")),
        ]
        for arm in record["arms"]
    ]
    if ceiling := record["ceiling"]:
        rows.append(["best possible", "", figure(ceiling["forced"]), figure(ceiling["free"])])
    print_table(["arm", "validation", "test, forced", "test, free"], rows)
    say("")
    _show_cost(record)
    width = min(console().width, 100)
    for note in record["notes"]:
        say(textwrap.fill(f"note: {note}", width))
    say("\n" + textwrap.fill(record["recommendation"]["text"], width) + "\n")


def _interval(score: Record, metric: str) -> str:
    if score["low"] is None or score["low"] == score["high"]:
        return figure(score["mean"])
    cut = bounded(score, limits_of(metric))
    if (cut["low"], cut["high"]) != (score["low"], score["high"]):
        return f"{figure(score['mean'])} ({figure(cut['low'])} to {figure(cut['high'])})"
    half = score["high"] - score["mean"]
    return f"{figure(score['mean'])} ± {figure(float(f'{half:.2g}'))}"


def _show_cost(record: Record) -> None:
    pace = record["pace"] or {"arms": {}}
    rows = []
    for arm in record["arms"]:
        if arm["kind"] == "network":
            paced = pace["arms"].get(arm["name"], {})
            rows.append(
                [
                    arm["name"],
                    figure(arm["parameters"]),
                    figure(arm["span"]),
                    *(_rounded(arm[key]) for key in ("step_ms", "train_s")),
                    figure(paced.get("score_in_time")),
                    _rounded(paced.get("seconds_to_target")),
                ]
            )
    print_table(["network", "params", "span", "step ms", "fit s", "in time", "target s"], rows)
    say("span: the longest chain of dependent operations; the shorter, the more parallel")
    if record["hardware"].get("shared"):
        say("The times were taken on a shared machine.")
    if record["pace"]:
        say(
            f"in time: validation score within {pace['seconds']:.2f} s; "
            f"target s: time to reach {figure(pace['target'])}"
        )


def _rounded(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f}"
