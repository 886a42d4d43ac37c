"""Scores and baselines."""

from tsdiff_jax.evaluation.scores import (
    DECILES,
    PAPER_LEVELS,
    crps,
    mae,
    quantile_crps,
    quantile_crps_sum,
    range_coverage,
    weighted_quantile_loss,
)

__all__ = [
    "DECILES",
    "PAPER_LEVELS",
    "crps",
    "mae",
    "quantile_crps",
    "quantile_crps_sum",
    "range_coverage",
    "weighted_quantile_loss",
]
