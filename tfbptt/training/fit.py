"""One fit, from its settings to its run folder."""

import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from tfbptt.core.errors import UserError
from tfbptt.core.machine import hardware, software
from tfbptt.core.records import RESULT, Record, write_record
from tfbptt.data.module import SequenceData
from tfbptt.modules.base import SequenceModule
from tfbptt.scoring.accuracy import accuracy_record, unscored
from tfbptt.training.board import Board
from tfbptt.training.build import build_module
from tfbptt.training.checkpoints import LAST
from tfbptt.training.cost import measure_cost
from tfbptt.training.keeper import Keeper, saved_attempt
from tfbptt.training.settings import Settings
from tfbptt.training.stopping import Interrupted, SignalReceived, noting_signals
from tfbptt.training.supervisor import Diverged, Supervisor
from tfbptt.training.team import Team
from tfbptt.training.trainer import train


def fit(
    data: SequenceData,
    settings: Settings,
    folder: Path,
    description: Record,
    on_step: Callable[[int], None],
    team: Team,
) -> Record:
    """Train or resume, score the best weights on the test part, and write the record."""
    module, facts = _prepare(data, settings, team)
    saved = saved_attempt(folder, description["identity"])
    keeper = Keeper(module, data, settings, team, saved, folder, description["identity"], on_step)
    with _autocast(team):
        engine = module.network.engine(module.closed_loop)
    record = {
        "status": "running",
        "model": settings.model["name"],
        "engine": engine.name,
        "seed": settings.seed,
        "parameters": sum(each.numel() for each in module.parameters()),
        "resumed_from_step": keeper.fit.step,
        "accuracy": unscored(data),
        **facts,
        "hardware": keeper.fit.begin_attempt(
            hardware(team.device, settings.device.precision, team.size, settings.device.nodes)
        ),
        **software(),
        **description,
        "notes": data.notes,
    }

    def write(status: str, error: str | None = None, **more: str) -> Record:
        state = keeper.progress().as_record() | {"engine_facts": engine.facts()}
        outcome = {"status": status, "error": error, **more}
        return write_record(folder / RESULT, record | state | outcome)

    with noting_signals():
        write("running")
        try:
            keeper.board = Board(folder, description["config"], keeper.fit.curve)
            team.share({"identity": description["identity"], "saved": saved})
            _train_in_step(keeper)
            record["accuracy"], ran_away = _score_best(keeper)
            if ran_away:
                raise Diverged(
                    "The free run overflowed. Lower lr, or train in closed loop with forcing=never."
                )
            status, error = "finished", None
        except Diverged as cause:
            status, error = "diverged", str(cause)
        except (SignalReceived, KeyboardInterrupt):
            write("interrupted")
            raise Interrupted(keeper.signal or signal.SIGINT, folder) from None
        except Exception as cause:
            with suppress(UserError):  # the first error is the one to report
                write("failed", str(cause), traceback=traceback.format_exc())
            raise
        keeper.board.add_result(record | keeper.fit.as_record())
        result = write(status, error)
        (folder / LAST).unlink(missing_ok=True)
    return result


def follow(data: SequenceData, settings: Settings, team: Team, saved: Record | None) -> None:
    """Another process's part in a fit: it trains on its rows, and writes nothing."""
    module, _ = _prepare(data, settings, team)
    with suppress(Diverged, SignalReceived):
        _train_in_step(Supervisor(module, data, settings, team, saved))


def _autocast(team: Team) -> torch.autocast:
    # A cached cast would carry no gradient if it was first made outside the graph.
    return torch.autocast(team.device.type, torch.bfloat16, team.wanted.mixed, cache_enabled=False)


def _prepare(data: SequenceData, settings: Settings, team: Team) -> tuple[SequenceModule, Record]:
    """The module and the cost of a pass. Bad options are refused before anything is written."""
    torch.set_num_threads(settings.threads)
    module = build_module(settings, data).to(team.device)
    module.configure_optimizers()
    network = module.network
    with _autocast(team):
        network.engine(module.closed_loop).prepare(network.job(module.closed_loop))
        # This pass also warms the engine up, outside the timing.
        return module, measure_cost(module, data.batch(0).to(team.device))


def _train_in_step(supervisor: Supervisor) -> None:
    """All processes see a divergence or a signal together. Any other error parts them."""
    supervisor.team.in_step = False
    try:
        train(supervisor)
    except (Diverged, SignalReceived):
        supervisor.team.in_step = True
        raise
    supervisor.team.in_step = True


def _score_best(keeper: Keeper) -> tuple[Record, bool]:
    """The accuracy of the weights that validation chose, and whether their free run overflows."""
    state, module = keeper.fit, keeper.module
    assert state.best_weights and state.best_validation
    module.load_state_dict(state.best_weights)
    keeper.save_best()
    accuracy, ran_away = accuracy_record(module.to(keeper.team.device).forecaster, keeper.data)
    if state.best_validation["score"] is None:
        return accuracy | {"free": None}, True
    return accuracy, ran_away
