"""`tfbptt train`: one fit."""

from pathlib import Path
from typing import Any

from tfbptt.commands.config import settings_from, source_from
from tfbptt.commands.display import figure
from tfbptt.commands.request import DIVERGED, Reply, Request
from tfbptt.core.records import RESULT, Record
from tfbptt.core.schemas import RunRecord
from tfbptt.core.timings import engine_text
from tfbptt.execution.launchers import InProcess
from tfbptt.execution.ranks import rank_of
from tfbptt.report.summary import Summary, TextTable
from tfbptt.training.fit import Fit
from tfbptt.training.settings import as_stored_in


def fit_of(keys: Record, folder: Path) -> Fit:
    return Fit(folder, as_stored_in(folder, source_from(keys["data"])), settings_from(keys, folder))


def run(request: Request) -> Reply:
    fit, launcher = fit_of(request.keys, request.folder), request.launcher
    title = fit.settings.model["name"]
    record: Any
    if launcher and not isinstance(launcher, InProcess):
        [record] = launcher(title, [fit])
    elif rank_of(fit.settings.device).leads:
        # Without the launcher's check, since srun or torchrun may have started the fit's processes.
        [record] = InProcess().launch(title, [fit])
    else:  # the first process of DDP alone shows the progress and the summary
        return Reply([], record := fit(), exit_code=_exit_code(record))
    files = [("Profile", each) for each in sorted(fit.folder.glob("fit-profile*.txt"))]
    files.append(("Record", fit.folder / RESULT))
    return Reply(summary(record), record, files, _exit_code(record))


def _exit_code(record: Record) -> int:
    return DIVERGED if record["status"] == "diverged" else 0


def summary(record: RunRecord) -> Summary:
    accuracy, time, parallelism = record["accuracy"], record["time"], record["parallelism"]
    unit = f" ({accuracy['unit']})" if accuracy["unit"] else ""
    free = f"free {figure(accuracy['free'])}"
    if accuracy.get("overflowed"):
        free = "free overflowed"
    elif run := accuracy.get("free_run"):
        free = f"free run's {run['metric'].replace('_', ' ')} {figure(run['value'])}"
    passing = f", {figure(ms)} of them in the pass" if (ms := time["pass_ms"]) else ""
    device = record["hardware"]["device"].upper()
    forcing = record["config"]["forcing"]
    engine = engine_text(record["engine"] or "", record["model"], forcing["name"])
    counts = f"not counted: {parallelism.get('reason')}"
    if parallelism["span"] is not None:
        counts = f"span {parallelism['span']:,}, work {parallelism['work']:,}"
    measures = {
        "test score": f"{accuracy['metric']}{unit}: forced {figure(accuracy['forced'])}, {free}",
        "wall time": f"{time['train_s']:.2f} s for {record['steps']:,} steps, "
        f"{figure(time['step_ms'])} ms each{passing} (engine {engine}, {device})",
        "parallelism": counts,
        "memory": f"{record['memory']['saved_bytes']:,} bytes saved for the backward pass; "
        f"{record['parameters']:,} parameters",
    }
    if peak := record["memory"]["peak_bytes"]:
        measures["memory"] += f"; at most {peak / 2**20:,.0f} MiB of the GPU in use"
    if busy := time["busy"]:
        measures["busy"] = f"the times are too long: {busy}"
    if whole := accuracy.get("sequence_accuracy"):
        measures["sequences"] = (
            f"right at every step: forced {figure(whole['forced'])}, free {figure(whole['free'])}"
        )
    if valid := accuracy.get("valid_time"):
        measures["valid for"] = (
            f"{valid['steps']} steps, {valid['lyapunov_times']:.1f} Lyapunov times"
        )
    if far := accuracy.get("long_run"):
        measures["long run"] = (
            f"{_distances(far)}; a second true run has {_distances(far['second_truth'])}"
        )
    for key, given in forcing.items():
        if given == "auto" and key in (used := record.get("forcing", {})):
            measures[f"forcing.{key}"] = f"{used[key]:.3g}, found by auto"
    if unroll := record.get("forcing", {}).get("unroll"):
        measures["unroll length"] = f"{unroll:,} step{'s' * (unroll > 1)}"
    if record["converged"] is False:
        measures["improving"] = (
            f"still, at the last step; try steps={3 * record['config']['steps']}"
        )
    if step := record["stopped_at"]:
        measures["stopped"] = f"early, at step {step:,} of {record['config']['steps']:,}"
    outcome = f"{record['model']} on {record['data']['name']}: {record['status']}."
    return [
        *(f"note: {each}" for each in record["notes"]),
        f"{outcome} {record['error'] or ''}".rstrip(),
        TextTable((), list(measures.items())),
    ]


def _distances(far: Record) -> str:
    if far["kl"] is None:
        return "it overflowed"
    return f"KL {far['kl']:.2f}, Hellinger {far['hellinger']:.2f}"
