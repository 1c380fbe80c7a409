"""Random streams that derive from the seed and the step alone.

No stream disturbs another, so models share their batches, and a resumed run repeats exactly.
"""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The numbers seed the streams, so never change one."""

    TASK = 0
    BATCHES = 1
    INITIALISATION = 2
    FORCING = 3
    DROPOUT = 4
    SAMPLING = 5
    INPUT_DROPOUT = 7
    RECURRENT_DROPOUT = 8
    INPUT_NOISE = 9
    TARGETS = 10

    def at(self, seed: int, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, self.value, step])
