"""Arms with made-up validation scores."""

import numpy as np

from tfbptt.comparison.arms import Arm


def made_arm(name, errors, score=np.sqrt):
    """From each seed's mean squared error, or NLL, in each block."""
    runs = {
        str(seed): {
            "status": "finished",
            "converged": True,
            "validation": {
                "score": float(score(each.mean())),
                "blocks": {"total": each, "count": np.ones(len(each))},
            },
            "time": {"train_s": 1.0},
            "hardware": {},
            "parallelism": {"span": 10},
            "memory": {"saved_bytes": 100},
        }
        for seed, each in enumerate(errors)
    }
    return Arm(name, "network" if len(errors) > 1 else "baseline", runs, {}, [])
