"""Ways to compute one and the same value and gradient."""

import sys
from functools import cache

from tfbptt.core.errors import UserError, check_choice
from tfbptt.engines.base import Engine, Request
from tfbptt.engines.book import Book
from tfbptt.engines.fused import Fused
from tfbptt.engines.loop import Loop
from tfbptt.engines.native import Native
from tfbptt.engines.parallel import Parallel
from tfbptt.engines.scan import Scan, scannable
from tfbptt.engines.triton import Triton

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Loop, Book, Native, Fused, Parallel, Scan, Triton)
}
_FASTEST_FIRST = (Fused, Native, Triton, Scan, Loop)


@cache
def _say_once(notice: str) -> None:
    print(notice, file=sys.stderr)


def _fastest(request: Request) -> Engine:
    return next(each() for each in _FASTEST_FIRST if each().refusal(request) is None)


def unfused(request: Request) -> str:
    """The engine that shows a request's chain of operations, which a kernel would hide."""
    return Scan.name if scannable(request.kind) and not request.own_outputs else Loop.name


def choose(name: str, request: Request) -> Engine:
    """The engine of that name, or for `auto` the fastest that serves the request, by a fixed rule.

    The rule: `fused` on a CPU. On a GPU, `native` (cuDNN) for a forced pass and `triton` for one
    on its own outputs or of a minGRU. Where none of these serves, as for a user's own cell,
    `scan` if that does, and else `loop`.
    """
    check_choice("engine", name, ["auto", *ENGINES])
    if name == "auto":
        engine = _fastest(request)
        if request.device == Triton.device and not engine.opaque:
            reason = Triton().refusal(request)
            _say_once(f"engine=triton {reason}. The slower engine={engine.name} runs instead.")
        return engine
    engine = ENGINES[name]()
    if reason := engine.refusal(request):
        raise UserError(
            f"engine={name} {reason}. Use engine={_fastest(request).name}, or engine=auto."
        )
    return engine
