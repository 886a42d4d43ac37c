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
        "bias": _bias(samples, truth),
    }


def total_coverage(samples: np.ndarray, truth: np.ndarray, origins: np.ndarray) -> dict[str, float]:
    """Return what the 90 % intervals hold of totals over the horizon and, if cases share `origins`, over items.

    A total has only the cells whose truth is known.
    """
    known = ~np.isnan(truth)
    stacked = np.where(known, np.concatenate([known[None], truth[None], samples]), 0)
    totals = {"time_total_90": stacked.sum(axis=2)} if truth.shape[1] > 1 else {}
    if len(distinct := np.unique(origins)) < len(origins):
        totals["item_total_90"] = np.stack([stacked[:, origins == one].sum(axis=1) for one in distinct], axis=1)
    return {name: scores.coverage(own[2:], np.where(own[0], own[1], np.nan), 90) for name, own in totals.items()}


def item_scores(samples: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the scores that are shown for each item."""
    return {
        "crps": scores.crps(samples, truth, fair=True),
        "mae": scores.mae(samples, truth),
        "bias": _bias(samples, truth),
        **{f"coverage_{level}": scores.coverage(samples, truth, level) for level in _LEVELS},
    }


def _bias(samples: np.ndarray, truth: np.ndarray) -> float:
    return float(np.nanmean(samples.mean(axis=0) - truth))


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
