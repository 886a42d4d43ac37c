"""The year's cycle and recurring dates, from daily means. A term is kept only if it recurs."""

import numpy as np
import pandas as pd

_YEAR = 365.25
_HARMONICS = 10
_FAMILY_SIZES = (4, 31, 16, 12 * 64, 12 * 42, 12 * 7 + 1)  # of the categories that `_date_terms` returns
TERMS = 2 * _HARMONICS + sum(_FAMILY_SIZES)
LEAST_DAYS = 90
_LEAST_YEARS = 1.95
_LEAST_F, _LEAST_Z = 5.0, 4.0  # for a harmonic against its change from year to year, and for a date against noise
_WEEKS = (-3, -2, -1, 1, 2, 3)  # that give a day's usual value; none is a month away


def calendar_effect(days: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the `(time, series)` sum of the `(term, series)` coefficients that apply on each `datetime64[D]`."""
    return _fourier(days) @ coefficients[: 2 * _HARMONICS] + sum(coefficients[terms] for terms in _date_terms(days))


def fit_calendar(days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `(term, series)` coefficients for `(day, series)` values on consecutive days, with NaN for gaps."""
    coefficients = np.zeros((TERMS, values.shape[1]), np.float32)
    # Dates come first, so that a holiday does not bend the year. They are then measured again without it.
    for last in (False, True):
        coefficients[2 * _HARMONICS :] = 0
        smooth = values - calendar_effect(days, coefficients)
        surprise = smooth - usual_value(smooth)
        for terms in _date_terms(days):
            found = _recurring(surprise, terms)
            coefficients[found.index] += found.to_numpy()
            surprise = surprise - coefficients[terms]
        if last or len(days) < _LEAST_YEARS * _YEAR:
            break
        coefficients[: 2 * _HARMONICS] = _fit_year(days, values - calendar_effect(days, coefficients))
    return coefficients


def usual_value(values: np.ndarray) -> np.ndarray:
    """Return the median of the same weekday in the weeks around each day, or NaN if most of them are missing."""
    margin = 7 * max(_WEEKS)
    padded = np.pad(values, ((margin, margin), (0, 0)), constant_values=np.nan)
    around = np.sort([padded[margin + 7 * week :][: len(values)] for week in _WEEKS], axis=0)
    count = (~np.isnan(around)).sum(axis=0)
    middle = np.take_along_axis(around, np.stack([(count - 1) // 2, count // 2]), axis=0).mean(axis=0)
    return np.where(count >= len(_WEEKS) / 2, middle, np.nan)


def _recurring(surprise: np.ndarray, terms: np.ndarray) -> pd.DataFrame:
    """Return each term's median surprise, shrunk to zero unless it is large beside both noise and its own scatter."""
    frame = pd.DataFrame(surprise)
    groups = frame.groupby(terms)
    median, count = groups.median(), groups.count()
    scatter = (frame - median.loc[terms].to_numpy()).abs().groupby(terms).sum() / (count - 1).clip(lower=1)
    error = 1.25 * np.maximum(scatter, frame.abs().mean().to_numpy()) / np.sqrt(count)
    kept = (1 - (_LEAST_Z * error / median) ** 4).clip(lower=0)
    return (median * kept).where(count > 1).fillna(0)


def _fit_year(days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit Fourier terms beside a trend that may bend once a year."""
    present, fourier = ~np.isnan(values), _fourier(days)
    place = np.linspace(0, round(len(days) / _YEAR), len(days))
    design = np.hstack([fourier, np.maximum(1 - np.abs(place[:, None] - np.arange(place[-1] + 1)), 0)])
    values, size = np.nan_to_num(values - pd.DataFrame(values).mean().to_numpy()), design.shape[1]
    gram = (present.T @ (design[:, :, None] * design[:, None]).reshape(len(days), -1)).reshape(-1, size, size)
    fitted = np.linalg.solve(gram + 0.1 * np.eye(size), (values.T @ design)[..., None])[..., 0].T
    residual = np.where(present, values - design @ fitted, 0)

    years = (len(days) - present.argmax(axis=0) - present[::-1].argmax(axis=0)) * present.any(axis=0) / _YEAR
    by_year = (fourier[part].T @ residual[part] for part in np.array_split(np.arange(len(days)), int(place[-1])))
    variance = sum(one**2 for one in by_year) * (2 / np.maximum(present.sum(axis=0), 1)) ** 2
    variance = variance.reshape(2, _HARMONICS, -1).sum(axis=0) * years / np.maximum(years - 1, 0.5)
    # Two years give a harmonic two degrees of freedom, so its neighbours bound it, as they would a random walk's.
    order = np.arange(1, _HARMONICS + 1)[:, None]
    padded = np.pad(variance, ((1, 2), (0, 0)), "edge")
    nearby = np.mean([padded[shift:][:_HARMONICS] for shift in range(4)], axis=0) * (1 + 4 / years.clip(1) / order**2)
    power = (fitted[: 2 * _HARMONICS] ** 2).reshape(2, _HARMONICS, -1).sum(axis=0)
    least = _LEAST_F * (1 + 1.5 / np.maximum(years - 1, 1) ** 2)
    kept = (1 - (least * np.maximum(variance, nearby) / (power + 1e-30)).clip(max=1) ** 2) * (years >= _LEAST_YEARS)
    return fitted[: 2 * _HARMONICS] * np.tile(kept, (2, 1))


def _fourier(days: np.ndarray) -> np.ndarray:
    angles = 2 * np.pi / _YEAR * days.astype(float)[:, None] * np.arange(1, _HARMONICS + 1)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _date_terms(days: np.ndarray) -> list[np.ndarray]:
    """Return each day's term in each family. Days that a family does not single out share one term."""
    months = days.astype("M8[M]")
    first, after = months.astype("M8[D]"), (months + np.timedelta64(1, "M")).astype("M8[D]")
    month, day, left = months.astype(int) % 12, (days - first).astype(int), (after - days).astype(int) - 1
    weekday = (days.astype(int) + 3) % 7
    works = weekday < 5
    first_work, last_work = works & (np.busday_count(first, days) == 0), works & (np.busday_count(days, after) == 1)
    families = [
        np.minimum(left, 3),
        day,
        (day == 0) + 2 * first_work + 4 * (left == 0) + 8 * last_work,  # paydays that a weekend moves
        month * 64 + 2 * day + works,  # 25 December, on a weekday
        month * 42 + day // 7 * 7 + weekday,  # the fourth Thursday of November
        np.where(left < 7, month * 7 + weekday + 1, 0),  # the last Monday of May
    ]
    return [2 * _HARMONICS + start + own for start, own in zip(np.cumsum((0, *_FAMILY_SIZES)), families, strict=False)]
