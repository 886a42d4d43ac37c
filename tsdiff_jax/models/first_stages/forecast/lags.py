"""The terms of a plain seasonal autoregression, on the values as they are."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def lagged_values(
    values: Array, observed: Array, baseline: Array, *, lags: int, seasons: tuple[int, ...]
) -> list[Array]:
    """Return moves from a `(lead, channel)` baseline, with 0 where a value is missing."""
    length, leads = len(values), np.arange(len(baseline))

    def change(later: np.ndarray | int, earlier: np.ndarray | int) -> Array:
        later, earlier = (np.maximum(length + np.atleast_1d(steps), 0) for steps in (later, earlier))
        return jnp.where(observed[later] & observed[earlier], values[later] - values[earlier], 0)

    terms = [jnp.where(observed[-1], values[-1] - baseline, 0), *(change(-1 - lag, -1) for lag in range(1, lags + 1))]
    for season in seasons:
        terms += [change(leads % season - season, -1 - season), change(-2 - season, -1 - season)]
    return terms
