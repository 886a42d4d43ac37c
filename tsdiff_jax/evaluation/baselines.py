"""Simple methods that a model must beat. Values are `(time, channel)`, with NaN for gaps."""

import numpy as np
import pandas as pd

_MOST_ORIGINS = 2000


def naive_forecast(
    history: np.ndarray, horizon: int, season: int = 1, *, num_samples: int = 100, seed: int = 0
) -> np.ndarray:
    """Repeat the last `season` steps, and add whole paths of the errors that doing so made at recent origins.

    Returns `(sample, lead, channel)`. A history too short to show an error gives paths with no spread.
    """
    filled = pd.DataFrame(history[-(_MOST_ORIGINS + season + horizon) :]).ffill().bfill().fillna(0).to_numpy()
    season = min(season, len(filled))
    leads = np.arange(horizon)
    sources = leads % season - season
    origins = np.arange(season, len(filled) - horizon + 1)
    if not origins.size:
        return np.tile(filled[sources], (num_samples, 1, 1))
    chosen = np.resize(np.random.default_rng(seed).permutation(origins), num_samples)[:, None]
    return filled[sources] + filled[chosen + leads] - filled[chosen + sources]


def naive_error(history: np.ndarray, season: int = 1) -> np.ndarray:
    """Return each channel's mean absolute change over `season` steps: the unit of MASE."""
    return pd.DataFrame(history).diff(season).abs().mean().to_numpy()


def linear_interpolation(values: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """Fill gaps with straight lines, and the ends with the nearest value."""
    return pd.DataFrame(values, times).interpolate("index", limit_direction="both").to_numpy()
