"""`tfbptt train`: one run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfbptt.commands.config import GIVEN, settings_from, source_from, typed
from tfbptt.commands.request import DIVERGED, Reply, Request
from tfbptt.core.options import LBFGS
from tfbptt.core.records import RESULT, Record, digest
from tfbptt.core.schemas import RunRecord
from tfbptt.core.timings import engine_text
from tfbptt.data.dataset import Dataset
from tfbptt.execution.launchers import InProcess
from tfbptt.execution.ranks import rank_of
from tfbptt.report.numbers import four_digits
from tfbptt.report.summary import Summary, TextTable
from tfbptt.training.fit import Fit
from tfbptt.training.settings import as_stored_in, data_config
from tfbptt.training.subjects import SUBJECTS, for_optimizer, subjects_set_by


@dataclass
class _OwnKeys:
    adapt: bool = False
    fixed: list[str] = field(default_factory=list)


def fit_of(keys: Record, folder: Path, read: dict[str, Dataset]) -> Fit:
    """The run that these keys describe. `read` caches the last data, for a sweep's next run."""
    keys = dict(keys)
    own = typed(_OwnKeys, {key: keys.pop(key) for key in keys.keys() & {"adapt", "fixed"}})
    source, settings = as_stored_in(folder, source_from(keys["data"])), settings_from(keys, folder)
    given = [*own.fixed, *keys[GIVEN], *source.given_keys]
    if not own.adapt:
        return Fit(folder, source, for_optimizer(settings, given))
    if (name := digest([data_config(source), source.checksums()])) not in read:
        read.clear()
        read[name] = source.read()  # bad data is refused before torch loads
    from tfbptt.data.windows import Windows
    from tfbptt.training.defaults import Defaults

    data, subjects = Windows(source, dataset=read[name]), SUBJECTS.keys() - subjects_set_by(given)
    if settings.forcing["name"] == "always":
        subjects -= {"forced_first"}
    return Fit(folder, source, Defaults(settings, data, given, subjects).settings({}))


def run(request: Request) -> Reply:
    read: dict[str, Dataset] = {}
    fit, launcher = fit_of(request.keys, request.folder, read), request.launcher
    if not launcher:  # a launcher's job reads the data where it runs
        fit.dataset = next(iter(read.values()), None)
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
    forced = f"forced {four_digits(accuracy['forced'])}"
    free = f"free {four_digits(accuracy['free'])}"
    if accuracy.get("overflowed"):
        free = "free overflowed"
    elif run := accuracy.get("free_run"):
        free = f"free run's {run['metric'].replace('_', ' ')} {four_digits(run['value'])}"
    device = record["hardware"]["device"].upper()
    forcing = record["config"]["forcing"]
    engine = engine_text(record["engine"] or "", record["model"], forcing["name"])
    counts = f"not counted: {parallelism.get('reason')}"
    if parallelism["span"] is not None:
        counts = f"span {parallelism['span']:,}, work {parallelism['work']:,}"
    measures = {
        "test score": f"{accuracy['metric']}{unit}: {forced}, {free}",
        "wall time": f"{time['train_s']:.2f} s for {record['steps']:,} training steps of "
        f"{four_digits(time['step_ms'])} ms (engine {engine}, {device})",
        "parallelism": counts,
        "memory": f"{record['memory']['saved_bytes']:,} bytes saved for the backward pass; "
        f"{record['parameters']:,} parameters",
    }
    if time["pass_ms"]:
        measures["wall time"] += (
            f"; a forward and backward pass takes {four_digits(time['pass_ms'])} ms"
        )
    if peak := record["memory"]["peak_bytes"]:
        measures["memory"] += f"; at most {peak / 2**20:,.0f} MiB of the GPU in use"
    if busy := time["busy"]:
        measures["busy"] = f"these times may be too long: {busy}"
    if whole := accuracy.get("sequence_accuracy"):
        shares = (f"{kind} {four_digits(whole[kind])}" for kind in ("forced", "free"))
        measures["sequences"] = f"right at every step: {', '.join(shares)}"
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
        measures["unroll length"] = f"{unroll:,} time step{'s' * (unroll > 1)}"
    if record["converged"] is False:
        # Setting `steps` alone would make the defaults choose another optimiser.
        same = "optimizer=lbfgs " * (record["config"]["optimizer"].get("_target_") == LBFGS)
        more = 3 * record["config"]["steps"]
        measures["training"] = f"still improving at the last step; try {same}steps={more}"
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
