"""Scores and baselines."""

from tsdiff_jax.evaluation.baselines import linear_interpolation, naive_error, naive_forecast
from tsdiff_jax.evaluation.outcomes import Estimate, Outcome
from tsdiff_jax.evaluation.probes import discriminative_score, predictive_score
from tsdiff_jax.evaluation.reports import forecast_scores, item_scores, scores_by_lead, total_coverage
from tsdiff_jax.evaluation.resemblance import (
    autocorrelation_distance,
    boosted_discrimination,
    cross_correlation_distance,
    marginal_distance,
    novelty,
)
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
    ranks,
    rmse,
    variogram_score,
    weighted_quantile_loss,
)

__all__ = [
    "DECILES",
    "PAPER_LEVELS",
    "Estimate",
    "Outcome",
    "autocorrelation_distance",
    "boosted_discrimination",
    "coverage",
    "cross_correlation_distance",
    "crps",
    "discriminative_score",
    "energy_score",
    "forecast_scores",
    "interval_width",
    "item_scores",
    "linear_interpolation",
    "mae",
    "marginal_distance",
    "mase",
    "naive_error",
    "naive_forecast",
    "novelty",
    "predictive_score",
    "quantile_crps",
    "quantile_crps_sum",
    "ranks",
    "rmse",
    "scores_by_lead",
    "total_coverage",
    "variogram_score",
    "weighted_quantile_loss",
]
