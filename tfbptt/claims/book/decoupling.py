"""With output recurrence alone, teacher forcing makes the steps independent."""

import statistics
from contextlib import closing
from dataclasses import MISSING, dataclass

import torch

from tfbptt.claims.account import Account, Panel, Series, Tabular, counted, error, spread
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.setup import MAX_COUNTED_LENGTH, Setup
from tfbptt.claims.sharding import TwoProcesses, pieces
from tfbptt.claims.untrained import FORCED, HIDDEN, Rig, matched_width
from tfbptt.claims.verdicts import FLAT, ROUNDING, Check, exact, ratios
from tfbptt.core.fields import option
from tfbptt.core.machine import cores
from tfbptt.core.records import Record
from tfbptt.core.stats import geometric, log_slope
from tfbptt.core.streams import Stream
from tfbptt.core.timings import engine_text, machine
from tfbptt.measure.gradient import relative_error
from tfbptt.measure.timing import time_in_turns
from tfbptt.models import MODELS

_ROUNDS, _PIECES, _SHARDED_LENGTH = 5, 16, 16_384
# Each timed arm's name, model, forcing and engine.
_ARMS = {
    "forced": ("teacher forcing", FORCED, "always", "auto"),
    "same_tuned": ("same net on its own outputs, BPTT", FORCED, "never", "auto"),
    "hidden_tuned": ("hidden-recurrent net, BPTT", HIDDEN, None, "auto"),
    "same_loop": ("same net on its own outputs, BPTT", FORCED, "never", "loop"),
    "hidden_loop": ("hidden-recurrent net, BPTT", HIDDEN, None, "loop"),
}


@dataclass(kw_only=True)
class Decoupling(Claim):
    title = "Teacher forcing decouples the steps"
    says = (
        "If the only recurrence runs through the output, the training set supplies what each "
        "step needs from the one before. Steps can then be trained in any order, or all at once."
    )
    cites = "Section 10.2.1, of the net in figure 10.4"

    width: int = option(MISSING, 4, 64)
    timed_length: int = option(MISSING, 2, MAX_COUNTED_LENGTH)

    def trials(self, setup: Setup) -> Trials:
        return {
            "shards": setup.measurement(self.shard, timed=True),
            "speed": setup.measurement(self.time, timed=True),
        }

    def shard(self, setup: Setup) -> Record:
        """On the CPU, whatever the command's device: two processes would share one GPU."""
        with closing(TwoProcesses()) as pair:
            # The spans are counted first, while the other process starts.
            rig = Rig(setup, self.width, 1, setup.lengths[-1])
            spans = {name: rig.exact(name).costs(setup.lengths)["span"] for name in MODELS}
            models = {name: self._in_pieces(setup, name, pair) for name in MODELS}
            for name, span in spans.items():
                models[name]["span_slope"] = log_slope(setup.lengths, span)
            rig = Rig(setup, matched_width(self.width), 1, _SHARDED_LENGTH, device="cpu")
            pair.hand_out(*(net := rig.model(FORCED)))
            calls, processes = {"one": pair.in_one_process, "two": pair.gradient}, min(cores(), 2)
            ms, disturbed = time_in_turns(calls, torch.device("cpu"), 2 * _ROUNDS, {}, processes)
        sharded = {
            "process_ids": pair.process_ids,
            "cores": cores(),
            "engine": net.engine,
            "speed_up": ratios(ms["one"], ms["two"]),
            "disturbed": disturbed,
        }
        return {"models": models, "sharded": sharded, "disturbed": disturbed}

    def _in_pieces(self, setup: Setup, name: str, pair: TwoProcesses) -> Record:
        whole = Rig(setup, self.width, 4, _PIECES, device="cpu").exact(name)
        order = torch.from_numpy(Stream.BATCHES.at(setup.seed).permutation(_PIECES))
        pair.hand_out(*whole)
        return {
            "shuffled_error": whole._replace(batch=pieces(whole.batch, order, 1)).error(whole),
            "sharded_error": relative_error(pair.gradient(), whole.gradient()),
        }

    def time(self, setup: Setup) -> Record:
        rig, steps, arms = Rig(setup, self.width, 1, self.timed_length), {}, {}
        for key, (_, name, forcing, engine) in _ARMS.items():
            options = {"width": matched_width(self.width), "forcing": forcing} if forcing else {}
            net = rig.model(name, engine=engine, **options)
            parameters = sum(each.numel() for each in net.module.parameters())
            steps[key], arms[key] = net.step(), {"engine": net.engine, "parameters": parameters}
        ms, disturbed = time_in_turns(steps, rig.batch.x.device, _ROUNDS)
        for key, arm in arms.items():
            arm.update(ms=ms[key], speed_up=ratios(ms[key], ms["forced"]))
        return {"arms": arms, "disturbed": disturbed}

    def cases(self, records: Record) -> tuple[Record, Record]:
        others = dict(records["shards"]["models"])
        evidence = {
            "models": {FORCED: others.pop(FORCED)},
            "sharded": records["shards"]["sharded"],
            "timed": {key: records["speed"][key] for key in ("arms", "disturbed", "hardware")},
        }
        return evidence, {"models": others}

    @staticmethod
    def checks(case: Record) -> list[Check]:
        """The control has two models. Each check takes the one that comes closest to passing."""
        figures = (
            ("slope of span", "span_slope", FLAT),
            ("gradient error, steps shuffled", "shuffled_error", ROUNDING),
            ("gradient error, two processes", "sharded_error", ROUNDING),
        )
        checks = []
        for name, key, most in figures:
            values = [each[key] for each in case["models"].values()]
            checks.append(exact(name, None if None in values else min(values), at_most=most))
        return checks

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        models, own = evidence["models"] | control["models"], evidence["models"][FORCED]

        def panel(title: str, key: str, x: str, margin: float) -> Panel:
            rows = [Series(name, name, counted([each[key]])) for name, each in models.items()]
            return Panel(x, None, rows, title, log_x=margin == ROUNDING, marks={"margin": margin})

        wrong = " and ".join(
            f"{error(each['shuffled_error'])} for {name}"
            for name, each in control["models"].items()
        )
        return Account(
            figure=(
                f"shuffled steps move the gradient by {error(own['shuffled_error'])}; "
                f"slope of span {own['span_slope']:z.2f}"
            ),
            ran=(
                f"The gradient over {_PIECES} steps was computed whole, then with the "
                "steps shuffled, then with each half of time in a process of its own. A piece was "
                "given the true output before it, and no hidden state. The span was counted from "
                f"τ = {setup.lengths[0]:,} to {setup.lengths[-1]:,}."
            ),
            control=(
                "The same on the other two models, which have a hidden state. Shuffling moves "
                f"the gradient by {wrong}."
            ),
            panels=[
                panel("Steps shuffled", "shuffled_error", "error of the gradient", ROUNDING),
                panel("In two processes", "sharded_error", "error of the gradient", ROUNDING),
                panel("Span against τ", "span_slope", "slope", FLAT),
            ],
            caption=(
                "Independent steps lie left of the margin in all three. The lower two rows of "
                "each are the control."
            ),
            tables=[_speed_table(evidence, self.timed_length)],
        )


def _speed_table(evidence: Record, length: int) -> Tabular:
    timed, sharded = evidence["timed"], evidence["sharded"]
    rows = {}  # where `auto` is the loop, the same training ran twice and stands once
    for key, arm in timed["arms"].items():
        name, model, forcing, _ = _ARMS[key]
        engine = engine_text(arm["engine"], model, forcing or "always")
        rows[name, engine] = [
            name,
            f"{engine}, {timed['hardware']['device'].upper()}",
            f"{arm['parameters']:,}",
            f"{statistics.median(arm['ms']):.3g}",
            spread(geometric(arm["speed_up"]), ".3g"),
        ]
    note = (
        f"No verdict rests on these times, of training on {length:,} steps, on "
        f"{machine(timed['hardware'])}. A ratio above 1 means that teacher forcing is faster. "
        "Against a Python loop, that mostly shows how slow Python is, and not BPTT."
    )
    if timed["disturbed"]:
        note += f" Do not trust these times: {timed['disturbed']}."
    note += (
        f" With time split over two processes, teacher forcing on {_SHARDED_LENGTH:,} steps ran "
        f"at {spread(geometric(sharded['speed_up']))} times its speed in one "
        f"(engine {sharded['engine']}, CPU, cores: {sharded['cores']})."
    )
    if sharded["disturbed"]:
        note += f" Do not trust that ratio: {sharded['disturbed']}."
    speed_up = "times as long as teacher forcing"
    header = ["training", "engine and device", "parameters", "ms", speed_up]
    return Tabular("Is it faster on this machine?", header, list(rows.values()), note)
