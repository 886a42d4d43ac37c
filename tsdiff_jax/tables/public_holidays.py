"""Public holidays, from the `holidays` package."""

import functools

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError


def is_holiday(index: pd.DatetimeIndex, place: str) -> np.ndarray:
    """Tell which times fall on a public holiday of a country, as in "US", or of a part of one, as in "DE-BY"."""
    days = index.tz_localize(None).to_numpy().astype("M8[D]")
    years = np.unique(days.astype("M8[Y]").astype(int) + 1970)
    return np.isin(days, np.concatenate([holidays_in(place, year) for year in years.tolist()]))


@functools.lru_cache(maxsize=1024)
def holidays_in(place: str, year: int) -> np.ndarray:
    """Return a year's holidays as `datetime64[D]`, or refuse a place that is not known."""
    import holidays  # slow to import

    country, _, part = str(place).upper().partition("-")
    if country not in (supported := holidays.list_supported_countries()) or (part and part not in supported[country]):
        raise InputError(f"holidays / --holidays takes an ISO 3166 code such as US or DE-BY; {place!r} is not one.")
    return np.array(list(holidays.country_holidays(country, subdiv=part or None, years=year)), "M8[D]")
