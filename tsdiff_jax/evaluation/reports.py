"""The sets of scores that backtests show. Forecasts are `(sample, case, lead, channel)`."""

import numpy as np

from tsdiff_jax.evaluation import scores

_LEVELS = (80, 90)


def forecast_scores(samples: np.ndarray, truth: np.ndarray, unit: np.ndarray) -> dict[str, float]:
    """Return every score. `weighted_crps` is at the nine deciles, relative to the size of the truth."""
    cases = list(zip(samples.swapaxes(0, 1), truth, strict=True))
    return {
        "crps": scores.crps(samples, truth, fair=True),
        "weighted_crps": scores.quantile_crps(samples, truth, levels=scores.DECILES)
        if np.nansum(np.abs(truth))
        else np.nan,
        "mae": scores.mae(samples, truth),
        "rmse": scores.rmse(samples, truth),
        "mase": scores.mase(samples, truth, unit),
        "energy": float(np.mean([scores.energy_score(*case) for case in cases])),
        "variogram": float(np.mean([scores.variogram_score(*case, most_pairs=2000) for case in cases])),
        **{f"coverage_{level}": scores.coverage(samples, truth, level) for level in _LEVELS},
    }


def scores_by_lead(samples: np.ndarray, truth: np.ndarray) -> list[dict[str, float]]:
    """Return the CRPS, coverage and width at each step ahead. A step with no truth has none."""

    def at(samples: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        if np.isnan(truth).all():
            return {}
        return {
            "crps": scores.crps(samples, truth, fair=True),
            **{f"coverage_{level}": scores.coverage(samples, truth, level) for level in _LEVELS},
            **{f"width_{level}": scores.interval_width(samples, truth, level) for level in _LEVELS},
        }

    return [at(samples[:, :, lead], truth[:, lead]) for lead in range(truth.shape[1])]
