"""Finding the cycle of a series that has no calendar."""

import numpy as np

_MOST_ROWS, _MOST_CHANNELS = 20_000, 64
_LEAST_CYCLES = 3
_LEAST_RISE = 0.2  # of the autocorrelation, from the trough before a peak


def find_seasons(values: np.ndarray) -> tuple[int, ...]:
    """Return the length of the clearest cycle in `(time, channel)` values with NaN for gaps, or nothing."""
    values = values[-_MOST_ROWS:, :_MOST_CHANNELS]
    present = ~np.isnan(values)
    longest = min(len(values) // _LEAST_CYCLES, 2000)
    if longest < 3:
        return ()
    time = np.where(present, np.arange(len(values))[:, None], 0.0)
    time, centred = (
        np.where(present, part - np.sum(part, 0, where=present) / np.maximum(present.sum(0), 1), 0)
        for part in (time, values)
    )
    centred -= time * (time * centred).sum(0) / np.maximum((time**2).sum(0), 1)
    centred /= np.maximum(centred.std(axis=0), 1e-12)
    products, pairs = (
        np.fft.irfft(np.abs(np.fft.rfft(part, 2 * len(part), axis=0)) ** 2, axis=0)[: longest + 2].sum(axis=1)
        for part in (centred, present.astype(float))
    )
    covariance = products / np.maximum(pairs, 1)
    correlation = covariance / max(covariance[0], 1e-12)
    lags = np.arange(2, longest + 1)
    peaks = lags[(correlation[lags] > correlation[lags - 1]) & (correlation[lags] >= correlation[lags + 1])]
    noise = 3 / np.sqrt(len(values))
    rise = correlation - np.minimum.accumulate(correlation)
    peaks = peaks[(rise[peaks] > _LEAST_RISE) & (correlation[peaks] > max(noise, _LEAST_RISE))]
    if not peaks.size:
        return ()
    # Multiples of a cycle peak too, so take the first hill that is nearly the highest, at its top.
    first = peaks[np.argmax(correlation[peaks] >= 0.8 * correlation[peaks].max())]
    hill = np.arange(max(round(0.9 * first), 2), min(round(1.3 * first), longest) + 1)
    # An error of one step grows with each multiple, so they settle the exact length.
    multiples = np.arange(1, longest // hill[-1] + 1)[:8]
    return (int(hill[correlation[hill[:, None] * multiples].sum(axis=1).argmax()]),)
