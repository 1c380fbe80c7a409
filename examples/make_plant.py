"""Writes plant.csv: a simulated tank, filled through a valve and read by a noisy sensor."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 2000
SENSOR_NOISE_CM = 2.0


def tank() -> pd.DataFrame:
    random = np.random.default_rng(0)
    valve = np.repeat(random.integers(0, 101, ROWS // 10), 10)
    level = np.full(ROWS, 40.0)
    for t in range(1, ROWS):
        inflow, outflow = 12 * (valve[t] / 100) ** 2, 0.7 * np.sqrt(level[t - 1])
        level[t] = np.clip(level[t - 1] + inflow - outflow, 0, 100)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=ROWS, freq="min").strftime(
                "%Y-%m-%d %H:%M"
            ),
            "valve": valve,
            "level": (level + random.normal(0, SENSOR_NOISE_CM, ROWS)).round(1),
        }
    )


if __name__ == "__main__":
    tank().to_csv(Path(__file__).with_name("plant.csv"), index=False)
