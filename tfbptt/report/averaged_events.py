"""For TensorBoard: one run for each configuration, which is the mean of its seeds' events.

A run's name says how many seeds its mean holds, and which it lacks. Nothing here needs torch.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.custom_scalar.metadata import CONFIG_SUMMARY_TAG
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tfbptt.core.errors import UserError
from tfbptt.core.records import COMPARISON, RESULT, Record, digest
from tfbptt.core.stored import read_comparison, read_run
from tfbptt.core.text import blanked
from tfbptt.core.timings import usual_machine, was_busy
from tfbptt.execution.locks import locked
from tfbptt.execution.terminal import note
from tfbptt.report.runs.collect import STATUSES, UNROLL, Run, as_run, collect
from tfbptt.report.runs.groups import Group, sections, spelt

AVERAGED = "averaged"
_FILE = "events.out.tfevents.mean."  # and a digest of all that it was made from
_TIMED = ("Overview/step_ms", "time/", "validation_by_train_ms/", "memory/peak_bytes")
_LONGEST_NAME = 150  # bytes
_PATIENCE_S = 60

_Files = dict[Path, Path | None]  # each finished run's folder, and its event file


class _Row(NamedTuple):
    name: str
    group: Group
    columns: Record  # its values in the HParams tab
    # A comparison measures some numbers apart from its runs. Each replaces the mean of its tag.
    stated: dict[str, float]


def write_averaged_events(folder: Path) -> Path | None:
    """Brings the subfolder for TensorBoard up to date with a sweep or a comparison, and gives it.

    If that fails, it says why and gives None, since the runs' own results are safe.
    """
    try:
        rows = list(_arms(folder) if (folder / COMPARISON).exists() else _configurations(folder))
        rows = [each for each in rows if each.group.statuses.keys() & {"finished", "diverged"}]
        if rows:
            with locked(folder / AVERAGED / ".lock", _PATIENCE_S):
                _update(folder / AVERAGED, rows)
            return folder / AVERAGED
    except (UserError, OSError) as error:
        note(f"The averaged runs for TensorBoard were not written. {error}")
    return None


def _configurations(folder: Path) -> Iterator[_Row]:
    parts = sections(collect([folder]).runs)
    for section in parts:
        data = {"data": section.heading} if len(parts) > 1 else {}
        for group in section.groups:
            config = group.config | ({UNROLL: group.unroll} if group.unroll else {})
            columns = {key: config[key] for key in section.swept_keys if key in config}
            yield _Row(", ".join([*data.values(), group.name]), group, data | columns, {})


def _arms(folder: Path) -> Iterator[_Row]:
    """The networks of a comparison and the rungs of its ladder, without the trials that lost."""
    record: Any = read_comparison(folder / COMPARISON)
    best = f"Overview/best_validation_{'accuracy' if record['metric'] == 'accuracy' else 'error'}"
    arms = [each for each in record["arms"] if each["kind"] == "network"]
    for each in (*arms, *record["ladder"]):
        group = Group([as_run(folder / n, read_run(folder / n / RESULT)) for n in each["runs"]])
        columns = {key: value for key, value in group.config.items() if key in ("model", "forcing")}
        if unroll := each.get("unroll") or (group.config and group.unroll):
            columns[UNROLL] = unroll
        figures = {best: "validation", "Overview/step_ms": "step_ms", "time/step_ms": "step_ms"}
        stated = {tag: each[key] for tag, key in figures.items() if each[key] is not None}
        name = each.get("name") or f"{each['model']} K={unroll}"
        yield _Row(name, group, columns, stated)


def _update(home: Path, rows: list[_Row]) -> None:
    """A TensorBoard that is watching keeps a run's first HParams, and loses a run whose file is
    replaced. So a mean that has changed gets a new folder, and its old one is removed."""
    stale = {each.name: each for each in home.glob(f"*/{_FILE}*")}
    usual = usual_machine(machine for row in rows for machine, _ in row.group.pools)
    keys = {key for row in rows for key in row.columns}
    varied = {key for key in keys if len({spelt(row.columns.get(key)) for row in rows}) > 1}
    for row in rows:
        # HParams is empty without a column, so a single configuration shows its model.
        columns = {key: each for key, each in row.columns.items() if key in (varied or {"model"})}
        machine, timed = _timed(row.group, usual)
        files = {run.folder: _event_file(run) for run in row.group.runs if run.status == "finished"}
        cautions = _cautions(row.group, files)
        if machine and machine != usual and "time/step_ms" not in row.stated:
            cautions.append(f"timed on {'a busy' if was_busy(machine) else 'another'} machine")
        if cautions:  # HParams cuts a long name short
            columns["caution"] = ", ".join(cautions)
        name = f"{_as_folder_name(row.name)} ({', '.join([_seeds(row.group), *cautions])})"
        sources = [[each.parent.name, each.name] for each in files.values() if each]
        file = _FILE + digest([name, columns, row.stated, sources, machine])
        if not stale.pop(file, None):
            folders = (home / (name + f" #{n}" * (n > 1)) for n in count(1))
            summaries = [_hparams(columns), _listed(row.group, home.parent)]
            content = _encoded(summaries, files, timed, row.stated)
            (folder := next(each for each in folders if not each.exists())).mkdir()
            (folder / "partial").write_bytes(content)  # under a name that TensorBoard ignores
            (folder / "partial").replace(folder / file)
    for each in stale.values():
        each.unlink()
        with suppress(OSError):  # someone has put other files there
            each.parent.rmdir()


def _timed(group: Group, usual: str | None) -> tuple[str | None, set[Path]]:
    """A machine, if possible the usual one, and the runs whose times on it may be averaged."""
    if not (pools := group.pools):
        return None, set()
    key = max(pools, key=lambda each: (each[0] == usual, len(pools[each])))
    return key[0], {run.folder for run in group.runs if any(run.record is r for r in pools[key])}


def _seeds(group: Group) -> str:
    finished, seeds = len(group.finished), len(group.runs)
    return f"{finished} of " * (finished < seeds) + f"{seeds} seed{'s' * (seeds > 1)}"


def _cautions(group: Group, files: _Files) -> list[str]:
    """Such as `1 diverged`: whatever could make the mean look better than it is."""
    counts = {status: group.statuses[status] for status in STATUSES if status != "finished"}
    counts["stopped early"] = sum(bool(each.get("stopped_at")) for each in group.finished)
    counts["overflowed"] = group.overflowed
    counts["without events"] = list(files.values()).count(None)
    return [f"{number} {what}" for what, number in counts.items() if number]


def _as_folder_name(name: str) -> str:
    name = re.sub(r"(?<==)\d+\.\d{6,}(e-?\d+)?", lambda found: f"{float(found[0]):.4g}", name)
    name = re.sub(r"[/\\:*?<>|]", "_", blanked(name, keep="").replace('"', ""))
    return name.encode()[:_LONGEST_NAME].decode(errors="ignore")


def _hparams(columns: Record) -> Any:
    values = {
        k: each if isinstance(each, int | float) else spelt(each) for k, each in columns.items()
    }
    return hparams_pb(values, trial_id="")  # without an id, a row bears the run's name


def _listed(group: Group, home: Path) -> Any:
    """Markdown leaves an indented block as it is."""
    lines = (f"{each.folder.relative_to(home)}: {each.status}" for each in group.runs)
    return text_pb("seeds", "\n".join(f"    {blanked(each, keep='')}" for each in lines))


def _event_file(run: Run) -> Path | None:
    """Each attempt writes all earlier events again, so the largest file is the whole run."""
    files = run.folder.glob("events.out.tfevents.*")
    return max(files, key=lambda each: each.stat().st_size, default=None)


def _events(file: Path | None) -> Iterator[Any]:
    """TensorBoard's own reader works out checksums in Python, which takes ten times as long.

    A record is its length in 8 bytes, a checksum of 4, the event, and another checksum.
    """
    content, start = file.read_bytes() if file else b"", 12
    while start < len(content):
        end = start + int.from_bytes(content[start - 12 : start - 4], "little")
        try:
            yield Event.FromString(content[start:end])
        except DecodeError:
            raise UserError(f"{file} is damaged. Remove it.") from None
        start = end + 16


def _encoded(
    summaries: list[Any], files: _Files, timed: set[Path], stated: dict[str, float]
) -> bytes:
    """The event file of the runs' mean. Only the `timed` runs count for the tags of times."""
    curves: dict[str, dict[Path, list[Any]]] = defaultdict(lambda: defaultdict(list))
    layout = []
    for run, file in files.items():
        for event in _events(file):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    curves[value.tag][run].append((event.step, event.wall_time, value.simple_value))
                elif value.tag == CONFIG_SUMMARY_TAG:
                    layout = [event.summary]
    events = [Event(file_version="brain.Event:2")]
    events += [Event(summary=each) for each in (*summaries, *layout)]
    for tag, by_run in curves.items():
        runs = [each for each in files if each in timed or not tag.startswith(_TIMED)]
        if present := [np.array(by_run[each]) for each in runs if each in by_run]:
            for step, wall_time, mean in _mean(present):
                # A seed lacks a score that overflowed, and the others alone would flatter it.
                value = stated.get(tag, mean if len(present) == len(runs) else np.nan)
                events.append(Event(step=step, wall_time=wall_time))
                events[-1].summary.value.add(tag=tag, simple_value=value)
    writer = RecordWriter(stream := io.BytesIO())
    for event in events:
        writer.write(event.SerializeToString())
    return stream.getvalue()


def _mean(curves: list[np.ndarray]) -> Iterator[tuple[int, float, float]]:
    """Averages curves [points, 3] of step, wall time and value, from when all of them have begun.

    Between its points and after its last, a curve keeps its latest value. So a seed that stopped
    early stays in the mean.
    """
    steps = np.unique(np.concatenate([each[:, 0] for each in curves]))
    steps = steps[steps >= max(each[0, 0] for each in curves)]
    latest = [each[each[:, 0].searchsorted(steps, "right") - 1, 1:] for each in curves]
    return zip(map(int, steps), *np.mean(latest, 0).T, strict=True)
