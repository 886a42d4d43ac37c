"""Effects of the calendar and of covariates, against the ones that were planted."""

import numpy as np
import pandas as pd
import pytest

from tsdiff_jax.preprocessing.effects.calendar import calendar_effect, fit_calendar
from tsdiff_jax.preprocessing.effects.covariates import fit_covariates
from tsdiff_jax.preprocessing.effects.fitted import Effects, Steps

DAYS = pd.date_range("2015-03-01", "2019-02-28")
LATER = pd.date_range("2019-03-01", "2020-02-28")


def planted(days):
    """A year's cycle, a month's last day, Christmas and Thanksgiving."""
    thanksgiving = (days.month == 11) & (days.day_of_week == 3) & (days.day > 21) & (days.day < 29)
    christmas = (days.month == 12) & (days.day == 25)
    return np.asarray(
        4 * np.cos(2 * np.pi * days.day_of_year / 365.25) + 5 * days.is_month_end - 9 * (thanksgiving | christmas)
    )


def as_days(index):
    return index.to_numpy().astype("M8[D]")


@pytest.mark.parametrize("seed", range(3))
def test_the_year_and_recurring_dates_are_found_beside_a_trend_a_week_and_gaps(seed):
    rng = np.random.default_rng(seed)
    values = planted(DAYS) + np.arange(len(DAYS)) / 100 + 3 * (DAYS.day_of_week < 5) + rng.normal(0, 0.4, len(DAYS))
    values[100:140] = np.nan
    found = calendar_effect(as_days(LATER), fit_calendar(as_days(DAYS), values[:, None]))[:, 0]
    np.testing.assert_allclose(found, planted(LATER), atol=1)


@pytest.mark.parametrize("days", [200, 730, 1461])
def test_noise_random_walks_and_one_wild_day_seldom_show_a_calendar(days):
    noise = np.random.default_rng(0).standard_t(4, size=(days, 40))
    noise[50, :20] = 100
    values = np.hstack([noise[:, :20], noise[:, 20:].cumsum(axis=0)])
    found = calendar_effect(as_days(LATER), fit_calendar(as_days(DAYS[:days]), values))
    assert (np.abs(found).mean(axis=0) < 0.1).mean() > 0.85
    assert np.abs(found[:, :20]).max() < 5


def test_items_too_noisy_alone_learn_a_gain_together_and_a_new_item_gets_it():
    rng, days = np.random.default_rng(0), DAYS[:250]
    rates = np.where(days.day == 1, 1.6, 1)[:, None] * rng.uniform(5, 20, 60)
    items = {str(n): Steps(days, np.zeros((250, 0)), own[:, None] / 3) for n, own in enumerate(rng.poisson(rates).T)}
    effects = Effects.fit(items, (7,), daily=True)
    for fitted in (effects, Effects.from_saved(list(items), effects.to_saved())):
        gain, offset = fitted.at("new", LATER[:3], np.zeros((3, 0)))
        np.testing.assert_allclose(np.hstack([gain, offset]), [[1.6, 0], [1, 0], [1, 0]], atol=0.2)


@pytest.mark.parametrize("proportional", [False, True])
def test_each_item_gets_its_own_effect_of_a_covariate_that_shares_a_trend(proportional):
    rng, trend = np.random.default_rng(0), np.linspace(1, 3, 300)
    effects, known = np.linspace(0, 1, 20), (rng.random((20, 300)) < trend / 8) * 1.0
    moved = effects[:, None] * known
    values = rng.poisson(40 * trend * np.exp(moved)) if proportional else rng.normal(trend + moved, 0.15)
    right, wrong = (
        fit_covariates(values * 1.0, known[..., None], 1, proportional=form)
        for form in (proportional, not proportional)
    )
    np.testing.assert_allclose((right.shared + right.own)[:, 0], effects, atol=0.08)
    assert right.error < wrong.error < wrong.null_error
