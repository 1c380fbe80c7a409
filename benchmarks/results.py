"""Prints the tables of docs/results.md from the records in runs/reference/.

Usage: python benchmarks/results.py. A test holds the page to this output, and the README to
`headline`. With an experiment's name, it prints every arm of that one.
"""

import json
import sys
from pathlib import Path
from typing import Any

REFERENCE = Path(__file__).parents[1] / "runs/reference"
# Each experiment's title, its scores' decimals, published RNNs, and the best published figure.
EXPERIMENTS = {
    "wiener_hammerstein": ("Wiener-Hammerstein, RMSE in mV", 3, "LSTM 1.54, GRU 1.77", "0.241"),
    "silverbox": ("Silverbox, RMSE in mV", 3, "LSTM 1.05, GRU 1.07", "0.289"),
    "emps": ("EMPS, RMSE in mm", 2, "RNN 89.2, LSTM 74.1", "2.6"),
    "tanks": ("Cascaded tanks, RMSE in V", 3, "LSTM 0.452, GRU 0.568", "0.30"),
    "tourism_quarterly": ("Tourism, quarterly, MASE", 3, "DeepAR 1.597", "1.475"),
    "tourism_monthly": ("Tourism, monthly, MASE", 3, "DeepAR 1.409", "1.409"),
    "jsb_tanh": ("JSB Chorales, tanh, NLL", 2, "8.91", "8.10"),
    "jsb": ("JSB Chorales, LSTM, NLL", 2, "GRU 8.43, LSTM 8.45", "8.10"),
    "shakespeare": ("Tiny Shakespeare, NLL", 3, "none", "1.47"),
    "etth1": ("ETTh1, horizon 24, MSE", 3, "LSTMa 0.650", ""),
}
LADDERS = {"chen": "Chen, sensor noise, MSE", "kuramoto_sivashinsky": "Kuramoto-Sivashinsky, RMSE"}

Record = dict[str, Any]


def read(name: str) -> Record:
    return json.loads((REFERENCE / f"{name}.json").read_text())


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def with_interval(score: Record, decimals: int) -> str:
    half = score["high"] - score["mean"]
    return f"{score['mean']:.{decimals}f}" + (f" ± {half:.{decimals}f}" if half else "")


def picked(record: Record) -> Record:
    """The network with the best validation score."""
    networks = [arm for arm in record["arms"] if arm["kind"] == "network" and not arm["diverged"]]
    return min(networks, key=lambda arm: arm["validation"])


def score_kind(record: Record) -> str:
    return "forced" if record["metric"] == "nll" else "free"


def summary() -> str:
    rows = []
    for name, (title, decimals, published, best) in EXPERIMENTS.items():
        record = read(name)
        advised = next(a for a in record["arms"] if a["name"] == record["recommendation"]["arm"])
        run = record["recommendation"].get("run")
        for rung in record.get("ladder", ()) if run not in advised["runs"] else ():
            if run in rung["runs"]:
                advised = rung | {"name": f"{advised['name']}`, `forcing.unroll={rung['unroll']}"}
        ours, other = (
            f"{with_interval(arm[score_kind(record)], decimals)}, `{arm['name']}`"
            for arm in (picked(record), advised)
        )
        rows.append([title, published, best, ours, "the same" if other == ours else other])
    return table(["Set", "Published RNNs", "Best published", "Best network", "Recommended"], rows)


def by_arm() -> str:
    """Each main arm's mean test score."""
    names = ["output_recurrent", "output_recurrent+never", "hidden_recurrent", "hybrid"]
    names += ["hybrid+never", "linear"]
    rows = []
    for name, (_, decimals, *_) in EXPERIMENTS.items():
        record = read(name)
        means = {arm["name"]: arm[score_kind(record)]["mean"] for arm in record["arms"]}
        scores = [f"{means[arm]:.{decimals}f}" if arm in means else "" for arm in names]
        rows.append([f"`{name}`", *scores])
    return table(["`experiment=`", *(f"`{arm}`" for arm in names)], rows)


def ladders() -> str:
    """The mean test score at some rungs, and at the last."""
    titles, rows = LADDERS | {name: each[0] for name, each in EXPERIMENTS.items()}, []
    for name, title in titles.items():
        if rungs := (record := read(name)).get("ladder"):
            means = {rung["unroll"]: rung["free"]["mean"] for rung in rungs}
            top, advice = max(means), record["recommendation"]["unroll"]
            scores = [f"{means[k]:#.3g}" if k in means else "" for k in (1, 4, 16, 64)]
            rows.append([title, *scores, f"{means[top]:#.3g} at {top:,}", f"{advice:,}"])
    return table(["Set", "K = 1", "4", "16", "64", "The last rung", "Advised K"], rows)


def headline() -> str:
    """One experiment for each set that has a best published figure."""
    rows = []
    for name, (title, decimals, published, best) in EXPERIMENTS.items():
        if best and name != "jsb_tanh":
            record = read(name)
            ours = with_interval(picked(record)[score_kind(record)], decimals)
            rows.append([title, f"**{ours}**", published, best])
    return table(["Set", "Best network here", "Published RNNs", "Best published"], rows)


def arms(name: str) -> str:
    record, decimals = read(name), EXPERIMENTS[name][1]
    kinds = ["forced"] if record["metric"] == "nll" else ["forced", "free"]
    rows = []
    for arm in record["arms"]:
        if arm["name"] == "mean":
            continue
        network = arm["kind"] == "network"
        scores = ["diverged"] * (1 + len(kinds))
        if not arm["diverged"]:
            scores = [f"{arm['validation']:.{decimals}f}"]
            scores += [with_interval(arm[kind], decimals) for kind in kinds]
        lags = arm["settings"].get("output_lags", "") if network else ""
        cost = [f"{arm['step_ms']:.1f}", f"{arm['span']:,}"] if network else ["", ""]
        rows.append([f"`{arm['name']}`", str(lags), *scores, *cost])
    tests = [f"Test, {kind}" for kind in kinds]
    return table(["Arm", "Output lags", "Validation", *tests, "Step, ms", "Span"], rows)


def tables() -> list[str]:
    return [summary(), by_arm(), ladders()]


if __name__ == "__main__":
    print(*(list(map(arms, sys.argv[1:])) or [*tables(), headline()]), sep="\n\n")
