"""Constraints on Gaussian paths, against rejection."""

import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained


def constrained(covariance, constraints, count, columns="y", **options):
    given = np.full((len(covariance) // len(columns), len(columns)), np.nan)
    support = Support.unlimited(len(columns))
    blank = Paths.of_cells(None, pd.RangeIndex(len(given)), given, support, None)

    def draw(count, seed):
        return [blank.holding(np.random.default_rng(seed).multivariate_normal(0 * covariance[0], covariance, count))]

    return draw_constrained(draw, [blank], list(columns), Request(count, 0, constraints, **options))[0].values()


@pytest.mark.parametrize(
    "constraints",
    [td.Total((10, None)), td.Bound(-1.5), td.Bound(0), [td.Bound(-1, 1), td.Total((2, 5))]],
    ids=repr,
)
def test_inequalities_give_the_conditional_law(constraints):
    covariance = 0.9 ** np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
    moved, exact = (constrained(covariance, constraints, 4000, reject=reject) for reject in (False, True))
    assert np.abs((moved.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).max() < 0.15
    np.testing.assert_allclose(moved.std(axis=0), exact.std(axis=0), rtol=0.1)


def test_an_order_over_very_different_spreads_is_met():
    covariance = np.diag(np.tile([1e6, 1, 1e-4], 8))
    paths = constrained(covariance, [td.Order(list("abc")), td.Total(-3, "b")], 30, "abc")
    assert (np.diff(paths) >= 0).all()
    np.testing.assert_allclose(paths[..., 1].sum(axis=1), -3, atol=1e-5)
