"""Writes street.csv: simulated air quality, as untidy as a logger's export."""

from pathlib import Path

import numpy as np
import pandas as pd

HOURS = 6 * 7 * 24
MISSING = -200


def street() -> pd.DataFrame:
    random = np.random.default_rng(0)
    time = pd.date_range("2024-03-04", periods=HOURS, freq="h")
    hour = time.hour.to_numpy()
    weather = np.zeros(HOURS)
    for t in range(1, HOURS):
        weather[t] = 0.95 * weather[t - 1] + random.normal(0, 0.05)
    rush_hours = np.exp(-((hour - 8) ** 2) / 4) + 0.8 * np.exp(-((hour - 18) ** 2) / 6)
    no2 = (12 + 25 * rush_hours) * np.exp(weather) + random.normal(0, 1, HOURS)
    for outage in random.integers(0, HOURS - 48, 6):
        no2[outage : outage + 5] = MISSING
    temperature = 9 - 4 * np.cos((hour - 3) * np.pi / 12) - 10 * weather
    table = pd.DataFrame(
        {
            "Date": time.strftime("%d/%m/%Y"),
            "Time": time.strftime("%H:%M"),
            "NO2 (ppb)": no2.round(1),
            "Temperature": temperature.round(1),
        }
    )
    return table.drop(range(300, 303))


if __name__ == "__main__":
    rows = street().to_csv(sep=";", decimal=",", index=False)
    Path(__file__).with_name("street.csv").write_text(f"Simulated roadside station\n\n{rows}")
