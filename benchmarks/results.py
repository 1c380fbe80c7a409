"""Prints the tables of docs/results.md from the records in runs/reference/.

Usage: python benchmarks/results.py. A test holds the page to this output.
"""

import json
from pathlib import Path
from typing import Any

REFERENCE = Path(__file__).parents[1] / "runs/reference"
# Each experiment's title, its scores' decimals, its target, and published figures.
EXPERIMENTS = {
    "silverbox": ("Silverbox, RMSE in mV", 2, 0.50, "RNN 1.64, GRU 1.49, LSTM 1.50"),
    "tanks": ("Cascaded tanks, RMSE in V", 3, 0.39, "RNN 0.543, GRU 0.396, LSTM 0.490"),
    "jsb_tanh": ("JSB Chorales, tanh, NLL", 2, 8.60, "8.91"),
    "jsb": ("JSB Chorales, LSTM, NLL", 2, 8.40, "GRU 8.43, LSTM 8.45"),
    "shakespeare": ("Tiny Shakespeare, NLL", 3, 1.65, "none"),
    "etth1": ("ETTh1, horizon 24, MSE", 3, 0.36, "LSTMa 0.650"),
}

Record = dict[str, Any]


def read(name: str) -> Record:
    return json.loads((REFERENCE / f"{name}.json").read_text())


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def shown(score: Record, decimals: int) -> str:
    half = score["high"] - score["mean"]
    return f"{score['mean']:.{decimals}f}" + (f" ± {half:.{decimals}f}" if half else "")


def picked(record: Record) -> Record:
    """The network with the best validation score."""
    networks = [arm for arm in record["arms"] if arm["kind"] == "network" and not arm["diverged"]]
    return min(networks, key=lambda arm: arm["validation"])


def summary() -> str:
    rows = []
    for name, (title, decimals, target, published) in EXPERIMENTS.items():
        record = read(name)
        arm, kind = picked(record), "forced" if record["metric"] == "nll" else "free"
        longest = max(each["longest_fit_s"] for each in record["arms"])
        verdict = "met" if arm[kind]["mean"] <= target else "missed"
        rows.append(
            [
                title,
                published,
                f"{target:.2f}, {verdict}",
                f"**{shown(arm[kind], decimals)}**",
                f"`{arm['name']}`",
                f"{longest:.0f} s",
            ]
        )
    return table(["Set", "Published RNNs", "Target", "Here", "Picked", "Longest fit"], rows)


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
            scores += [shown(arm[kind], decimals) for kind in kinds]
        lags = arm["settings"].get("output_lags", "") if network else ""
        cost = [f"{arm['step_ms']:.1f}", f"{arm['span']:,}"] if network else ["", ""]
        rows.append([f"`{arm['name']}`", str(lags), *scores, *cost])
    tests = [f"Test, {kind}" for kind in kinds]
    return table(["Arm", "Output lags", "Validation", *tests, "Step, ms", "Span"], rows)


def tables() -> list[str]:
    return [summary(), *map(arms, EXPERIMENTS)]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
