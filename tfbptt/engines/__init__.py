"""Ways to compute one and the same value and gradient."""

from tfbptt.core.errors import UserError, check_choice
from tfbptt.engines.base import Engine, Feedback, Job
from tfbptt.engines.book import Book
from tfbptt.engines.fused import Fused
from tfbptt.engines.loop import Loop
from tfbptt.engines.native import Native
from tfbptt.engines.parallel import Parallel

__all__ = ["ENGINES", "Engine", "Feedback", "Job", "choose"]

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Loop, Book, Native, Fused, Parallel)
}
_FASTEST_FIRST = ("fused", "native", "loop")


def choose(name: str, job: Job) -> Engine:
    """The engine of that name, or for `auto` the fastest that serves the job, by a fixed rule.

    The rule: `fused` on a CPU. On a GPU or in mixed precision, `native` (cuDNN on a GPU) for an
    open loop and `loop` for a closed one. `loop` for a user's own cell.
    """
    check_choice("engine", name, ["auto", *ENGINES])
    fastest = next(each for each in _FASTEST_FIRST if ENGINES[each]().refusal(job) is None)
    engine = ENGINES[fastest if name == "auto" else name]()
    if reason := engine.refusal(job):
        raise UserError(f"engine={name} {reason}. Use engine={fastest}, or engine=auto.")
    return engine
