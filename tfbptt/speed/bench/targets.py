"""The speed targets, judged from the tables alone. A ratio's two times are from one contest."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from tfbptt.cells import CELLS
from tfbptt.core.records import Record
from tfbptt.speed.bench.passes import CUDNN_CELLS, PROBED_LENGTHS

_NARX = ("closed", "forced")
_TORCH_AND_JAX = "the faster of torch and JAX", ("torch", "jax")
# By table: its subject, its peers in words and by name, and the speed-up that is wanted over them,
# at every shape and as the geometric mean.
_SPEED_UPS: dict[str, tuple[str, str, Sequence[str], float, float]] = {
    "tanh": ("tanh", *_TORCH_AND_JAX, 1, 1.5),
    "gru": ("GRU", *_TORCH_AND_JAX, 1, 1.5),
    "lstm": ("LSTM", *_TORCH_AND_JAX, 1.5, 1),
    "mingru": ("minGRU", "the faster of JAX's two scans", ("jax", "jax, associative"), 1, 1),
    "closed": ("closed loop", "tsfast's kernel", ("tsfast",), 1, 1),
    "forced": ("teacher-forced pass", "tsfast's forced pass", ("tsfast",), 0, 1.5),
}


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
    if not ((whole := _ms(rows[0], "lightning")) and (bare := _ms(rows[0], "bare"))):
        return Outcome(target)
    more = whole - bare
    measured = f"{abs(more):.2f} ms {'more' if more > 0 else 'less'}"
    return Outcome(target, measured, {"more_ms": more}, _verdict(more <= 0.6))


def _recompute(rows: Sequence[Record]) -> Outcome:
    target = "5% of the bytes, 2× the time, a lower peak"
    if not (time := _ratio(rows[0], "recompute", "full")):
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
    return _within([_ratio(row, *pair) for row in rows for pair in pairs], most, least)


def _within(every: Sequence[float | None], most: float = 0, least: float = 0) -> Outcome:
    target = f"at most {most}× the time" if most else f"at least {least}× the time"
    if not (ratios := list(filter(None, every))):
        return Outcome(target)
    low, high = min(ratios), max(ratios)
    text = f"{low:.2f}×" + f" to {high:.2f}×" * (len(ratios) > 1)
    holds = least <= low and high <= (most or high)
    return Outcome(target, text, {"ratios": ratios}, _verdict(holds, all(every)))


def _probe(rows: Sequence[Record]) -> Outcome:
    """The probe runs one real pass to count the saved bytes, so that pass's time is taken off."""
    probes, passes = (
        [rows[0]["times"][f"{name} at {each}"]["ms"] for each in PROBED_LENGTHS]
        for name in ("probe", "pass")
    )
    return _within([(probes[1] - passes[1]) / (probes[0] - passes[0])], 1.5)


def _targets(table: str, rows: Sequence[Record]) -> Iterator[tuple[str, str, str, Outcome]]:
    """Those of one table: each one's id, what it is about, against what, and its outcome."""
    if table in _SPEED_UPS:
        what, against, peers, least, mean = _SPEED_UPS[table]
        yield table, what, against, _speed_up(rows, peers, least, mean)
    match table:
        case "hybrid":
            rows = [row for row in rows if row["device"] == "cuda"]
            pairs = [(f"{cell} closed, loop", f"{cell} closed") for cell in CUDNN_CELLS]
            yield "gpu_loop", "on a GPU, loop", "the closed loop", _bounded(rows, pairs, least=30)
            pairs = [(f"{cell} closed", f"{cell} forced, native") for cell in CUDNN_CELLS]
            outcome = _bounded(rows, pairs, most=3)
            yield "gpu_cudnn", "on a GPU, the closed loop", "cuDNN, forced", outcome
        case "unroll":
            for model, most in (("output_recurrent", 1.2), ("hybrid", 2)):
                ratios = [
                    _ratio(row, name, model)
                    for row in rows
                    for name in row["times"]
                    if name.startswith(f"{model}, ")
                ]
                outcome = _within(ratios, most)
                yield f"unroll_{model}", f"any unroll length, {model}", "the whole loop", outcome
        case "threads":
            yield table, "two threads, cells", "one thread", _threads(rows, CELLS)
            what = "two threads, closed and forced"
            yield "threads_output_recurrent", what, "one thread", _threads(rows, _NARX)
        case "step":
            what, pairs = "a whole Lightning step", [("lightning", "pass")]
            yield table, what, "bare torch", _step(rows)
            yield "step_over_pass", what, "its pass alone", _bounded(rows, pairs, 1.5)
        case "truncated":
            yield table, "a window of 1", "full", _bounded(rows, [("window 1", "full")], 2)
        case "recompute":
            yield table, "recompute", "full", _recompute(rows)
        case "length":
            pairs = [(f"{name} ×10", name) for name in (*CELLS, *_NARX)]
            yield table, "ten times the length", "", _bounded(rows, pairs, 12)
        case "probe":
            yield table, "the probe at 100 times the length", "", _probe(rows)
        case "start":
            pairs = [("predict", "import torch")]
            yield "predict", "predict", "import torch", _bounded(rows, pairs, 1.5)


def judge(tables: Mapping[str, Sequence[Record]]) -> list[Record]:
    """One entry for each target of these tables: "met", "missed" or "not measured"."""
    return [
        {"id": key, "what": what, "against": against, **outcome._asdict()}
        for table, rows in tables.items()
        for key, what, against, outcome in _targets(table, rows)
    ]
