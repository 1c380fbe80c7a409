"""The speed targets, judged from the tables alone. Every ratio is of two times from one race."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from tfbptt.cells import CELLS
from tfbptt.core.records import Record
from tfbptt.speed.bench.losses import CUDNN_CELLS, PROBED_LENGTHS

_NARX = ("closed", "forced")


class Outcome(NamedTuple):
    target: str
    measured: str = ""
    values: Mapping[str, object] = {}
    verdict: str = "not measured"


def _ms(row: Record, name: str) -> float | None:
    return row["times"][name]["ms"] if name in row["times"] else None


def _ratio(row: Record, above: str, below: str) -> float | None:
    first, second = _ms(row, above), _ms(row, below)
    return first / second if first and second else None


def _verdict(holds: bool, complete: bool = True) -> str:
    """A miss stands whatever else is absent; a target is met only if all of it was measured."""
    if not holds:
        return "missed"
    return "met" if complete else "not measured"


def _speed_up(rows: Sequence[Record], peers: Sequence[str], least: float, mean: float) -> Outcome:
    """Over the fastest of the peers at each shape."""
    floor = "never slower" if least == 1 else f"{least}× at every shape"
    demands = {floor: least >= 1, f"geometric mean {mean}×": mean > 1}
    target = "; ".join(words for words, applies in demands.items() if applies)
    by_row = [[_ratio(row, peer, row["engine"]) for peer in peers] for row in rows]
    ratios = [min(filter(None, each)) for each in by_row if any(each)]
    if not ratios:
        return Outcome(target)
    low, average = min(ratios), geometric_mean(ratios)
    absent = [peer for peer in peers if any(peer not in row["times"] for row in rows)]
    text = f"least {low:.2f}×, mean {average:.2f}×" + "".join(f", without {p}" for p in absent)
    values = {"speed_ups": ratios, "least": low, "geometric_mean": average}
    verdict = _verdict(low >= least and average >= mean, all(map(all, by_row)))
    return Outcome(target, text, values, verdict)


def _threads(rows: Sequence[Record], names: Collection[str]) -> Outcome:
    target = "85% of a large product's gain"
    gains = [
        (_ratio(row, name, f"{name} ×2"), _ratio(row, "product", "product ×2"))
        for row in rows
        for name in names
    ]
    shares = [own / product for own, product in gains if own and product]
    if not shares:
        return Outcome(target)
    verdict = _verdict(min(shares) >= 0.85, len(shares) == len(gains))
    return Outcome(target, f"{min(shares):.0%} to {max(shares):.0%}", {"shares": shares}, verdict)


def _step(rows: Sequence[Record]) -> Outcome:
    target = "at most 0.6 ms more"
    if not (rows and (whole := _ms(rows[0], "lightning")) and (bare := _ms(rows[0], "bare"))):
        return Outcome(target)
    more = whole - bare
    measured = f"{abs(more):.2f} ms {'more' if more > 0 else 'less'}"
    return Outcome(target, measured, {"more_ms": more}, _verdict(more <= 0.6))


def _recompute(rows: Sequence[Record]) -> Outcome:
    target = "5% of the bytes, 2× the time, a lower peak"
    if not (rows and (time := _ratio(rows[0], "recompute", "full"))):
        return Outcome(target)
    saved, peak = rows[0]["saved_bytes"], rows[0]["peak_bytes"]
    share = saved["recompute"] / saved["full"]
    text, holds = f"{share:.1%} of the bytes, {time:.2f}× the time", share <= 0.05 and time <= 2
    if known := all(peak.values()):
        text += f", peak {peak['full'] / 2**20:,.0f} to {peak['recompute'] / 2**20:,.0f} MiB"
        holds = holds and peak["recompute"] < peak["full"]
    return Outcome(target, text, {"bytes_share": share, "time_ratio": time}, _verdict(holds, known))


def _bounded(
    rows: Sequence[Record], pairs: Sequence[tuple[str, str]], most: float = 0, least: float = 0
) -> Outcome:
    """Each pair's first time over its second, in every row."""
    target = f"at most {most}× the time" if most else f"at least {least}× the time"
    every = [_ratio(row, *pair) for row in rows for pair in pairs]
    if not (ratios := list(filter(None, every))):
        return Outcome(target)
    low, high = min(ratios), max(ratios)
    text = f"{low:.2f}×" + f" to {high:.2f}×" * (len(ratios) > 1)
    holds = least <= low and high <= (most or high)
    return Outcome(target, text, {"ratios": ratios}, _verdict(holds, all(every)))


def _probe(rows: Sequence[Record]) -> Outcome:
    """The probe runs one real pass to count the saved bytes, so that pass's time is taken off."""
    target, (short, long) = "at most 1.5× the time", PROBED_LENGTHS
    if not rows:
        return Outcome(target)
    own = [
        (_ms(rows[0], f"probe at {n}") or 0) - (_ms(rows[0], f"pass at {n}") or 0)
        for n in (short, long)
    ]
    ratio = own[1] / own[0]
    return Outcome(target, f"{ratio:.2f}×", {"ratios": [ratio]}, _verdict(ratio <= 1.5))


def judge(tables: Mapping[str, Sequence[Record]]) -> list[Record]:
    """One entry for each target; its verdict is "met", "missed" or "not measured"."""
    rows = defaultdict(list, tables)
    both, faster = ("torch", "jax"), "the faster of torch and JAX"
    longer = [(f"{name} ×10", name) for name in (*CELLS, *_NARX)]
    on_gpu = [row for row in rows["hybrid"] if row["device"] == "cuda"]
    by_loop = [(f"{cell} closed, loop", f"{cell} closed") for cell in CUDNN_CELLS]
    by_cudnn = [(f"{cell} closed", f"{cell} forced, native") for cell in CUDNN_CELLS]
    targets = {
        "tanh": ("tanh", faster, _speed_up(rows["tanh"], both, 1, 1.5)),
        "gru": ("GRU", faster, _speed_up(rows["gru"], both, 1, 1.5)),
        "lstm": ("LSTM", faster, _speed_up(rows["lstm"], both, 1.5, 1)),
        "mingru": (
            "minGRU",
            "the faster of JAX's two scans",
            _speed_up(rows["mingru"], ["jax", "jax, associative"], 1, 1),
        ),
        "closed": ("closed loop", "tsfast's kernel", _speed_up(rows["closed"], ["tsfast"], 1, 1)),
        "forced": (
            "teacher-forced pass",
            "tsfast's forced pass",
            _speed_up(rows["forced"], ["tsfast"], 0, 1.5),
        ),
        "threads": ("two threads, cells", "one thread", _threads(rows["threads"], CELLS)),
        "threads_output_recurrent": (
            "two threads, closed and forced",
            "one thread",
            _threads(rows["threads"], _NARX),
        ),
        "step": ("a whole Lightning step", "bare torch", _step(rows["step"])),
        "recompute": ("recompute", "full", _recompute(rows["recompute"])),
        "length": ("ten times the length", "", _bounded(rows["length"], longer, 12)),
        "step_over_pass": (
            "a whole Lightning step",
            "its pass alone",
            _bounded(rows["step"], [("lightning", "pass")], 1.5),
        ),
        "truncated": (
            "a window of 1",
            "full",
            _bounded(rows["truncated"], [("window 1", "full")], 2),
        ),
        "probe": ("the probe at 100 times the length", "", _probe(rows["probe"])),
        "predict": (
            "predict",
            "import torch",
            _bounded(rows["start"], [("predict", "import torch")], 1.5),
        ),
        "gpu_loop": ("on a GPU, loop", "the closed loop", _bounded(on_gpu, by_loop, least=30)),
        "gpu_cudnn": ("on a GPU, the closed loop", "cuDNN, forced", _bounded(on_gpu, by_cudnn, 3)),
    }
    return [
        {"id": key, "what": what, "against": against, **outcome._asdict()}
        for key, (what, against, outcome) in targets.items()
    ]
