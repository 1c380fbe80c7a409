"""One fit, from its settings to its run folder."""

import signal
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from tfbptt.checkpoints import LAST
from tfbptt.data.module import SequenceData
from tfbptt.evaluation import accuracy_record, unscored
from tfbptt.machine import hardware, pick_device, software
from tfbptt.records import RESULT, Record, write_record
from tfbptt.settings import Settings
from tfbptt.training.board import Board
from tfbptt.training.build import build_module
from tfbptt.training.cost import measure_cost
from tfbptt.training.stopping import Interrupted, SignalReceived, noting_signals
from tfbptt.training.supervisor import Diverged, Supervisor
from tfbptt.training.trainer import train


def fit(
    data: SequenceData,
    settings: Settings,
    folder: Path,
    description: Record,
    on_step: Callable[[int], None],
) -> Record:
    """Train or resume, score the best weights on the test part, and write the record."""
    torch.set_num_threads(settings.threads)
    device = pick_device(settings.device.name)
    module = build_module(settings, data).to(device)
    module.configure_optimizers()  # bad options are refused before anything is written
    network = module.network
    engine = network.engine(module.closed_loop)
    engine.prepare(network.job(module.closed_loop))
    # This pass also warms the engine up, outside the timing.
    cost = measure_cost(module, data.batch(0).to(device))
    supervisor = Supervisor(module, data, settings, folder, on_step)
    record = {
        "status": "running",
        "model": settings.model["name"],
        "engine": engine.name,
        "seed": settings.seed,
        "parameters": sum(each.numel() for each in module.parameters()),
        "resumed_from_step": supervisor.fit.step,
        "accuracy": unscored(data),
        **cost,
        "hardware": hardware(device),
        **software(),
        **description,
        "notes": data.dataset.notes,
    }

    def write(status: str, error: str | None = None) -> Record:
        state = supervisor.fit.as_record() | {"engine_facts": engine.facts()}
        return write_record(folder / RESULT, record | state | {"status": status, "error": error})

    write("running")
    supervisor.board = Board(folder, description["config"], supervisor.fit.curve)
    with closing(supervisor.board):
        try:
            with noting_signals() as supervisor.signals:
                train(supervisor, device)
            record["accuracy"], ran_away = _score_best(supervisor, device)
            if ran_away:
                raise Diverged(
                    "The free run overflowed. Lower lr, or train in closed loop with forcing=never."
                )
            status, error = "finished", None
        except Diverged as cause:
            status, error = "diverged", str(cause)
        except (SignalReceived, KeyboardInterrupt):
            write("interrupted")
            raise Interrupted((*supervisor.signals, signal.SIGINT)[0], folder) from None
        except Exception:
            write("failed", traceback.format_exc())
            raise
        supervisor.board.add_result(record | supervisor.fit.as_record())
    result = write(status, error)
    (folder / LAST).unlink(missing_ok=True)
    return result


def _score_best(supervisor: Supervisor, device: torch.device) -> tuple[Record, bool]:
    """The accuracy of the weights that validation chose, and whether their free run overflows."""
    state, module = supervisor.fit, supervisor.module
    assert state.best_weights and state.best_validation
    module.load_state_dict(state.best_weights)
    supervisor.save_best()
    accuracy, ran_away = accuracy_record(module.to(device).forecaster, supervisor.data)
    if state.best_validation["score"] is None:
        return accuracy | {"free": None}, True
    return accuracy, ran_away
