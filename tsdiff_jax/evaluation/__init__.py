"""Scores and baselines."""

from tsdiff_jax.evaluation.baselines import linear_interpolation, naive_error, naive_forecast, nearest_neighbours
from tsdiff_jax.evaluation.reports import forecast_scores, scores_by_lead
from tsdiff_jax.evaluation.scores import (
    DECILES,
    PAPER_LEVELS,
    coverage,
    crps,
    energy_score,
    interval_width,
    mae,
    mase,
    quantile_crps,
    quantile_crps_sum,
    range_coverage,
    ranks,
    rmse,
    variogram_score,
    weighted_quantile_loss,
)

__all__ = [
    "DECILES",
    "PAPER_LEVELS",
    "coverage",
    "crps",
    "energy_score",
    "forecast_scores",
    "interval_width",
    "linear_interpolation",
    "mae",
    "mase",
    "naive_error",
    "naive_forecast",
    "nearest_neighbours",
    "quantile_crps",
    "quantile_crps_sum",
    "range_coverage",
    "ranks",
    "rmse",
    "scores_by_lead",
    "variogram_score",
    "weighted_quantile_loss",
]
