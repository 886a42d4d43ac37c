"""Questions about one number that each path gives, answered with their Monte Carlo error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsdiff_jax.errors import InputError

_LEAST_IN_TAIL = 5


class Estimate(NamedTuple):
    """A value and its standard error from drawing few paths. It says nothing of the model's own error."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.4g} ± {self.error:.2g}"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One value for each path. For the measures of risk it is a gain, and they return a loss as positive.

    Example:
        >>> print(Outcome(np.arange(-100.0, 99.0)).value_at_risk(95))
        91 ± 3.1
    """

    values: np.ndarray

    def mean(self) -> Estimate:
        """Return the mean over the paths."""
        return _mean(self.values)

    def quantile(self, q: float) -> Estimate:
        """The error is half the distance between the quantiles one binomial deviation to each side."""
        if not 0 < q < 1:
            raise InputError(f"A quantile lies between 0 and 1, got {q}.")
        if (needed := int(np.ceil(_LEAST_IN_TAIL / min(q, 1 - q) - 1e-9))) > len(self.values):
            raise InputError(f"{len(self.values)} paths say too little about this tail. Draw at least {needed:,}.")
        reach = np.sqrt(q * (1 - q) / len(self.values))
        low, middle, high = np.quantile(self.values, [q - reach, q, q + reach], method="weibull")
        return Estimate(float(middle), float(high - low) / 2)

    def chance(self, *, above: float = -np.inf, below: float = np.inf) -> Estimate:
        """Return the share of paths strictly between the two. Its error is not zero even if none or all are."""
        count, hits = len(self.values), int(((self.values > above) & (self.values < below)).sum())
        cautious = (hits + 1) / (count + 2)
        return Estimate(hits / count, (cautious * (1 - cautious) / count) ** 0.5)

    def value_at_risk(self, level: float = 95) -> Estimate:
        """Return the loss that is exceeded on `100 - level` per cent of the paths."""
        if not 50 <= level < 100:
            raise InputError(f"A level is a percentage from 50 to below 100, such as 95; got {level}.")
        gain = self.quantile(1 - level / 100)
        return Estimate(-gain.value, gain.error)

    def expected_shortfall(self, level: float = 95) -> Estimate:
        """Return the mean loss on those paths, in Rockafellar and Uryasev's form, which holds with ties too."""
        threshold = self.value_at_risk(level).value
        return _mean(threshold + np.maximum(-self.values - threshold, 0) / (1 - level / 100))

    def density(self, points: ArrayLike) -> np.ndarray:
        """Return a Gaussian kernel estimate at `points`."""
        from scipy import stats  # slow to import

        if not np.ptp(self.values):
            raise InputError(f"Every path gives {self.values[0]:g}, so there is no density.")
        return stats.gaussian_kde(self.values)(np.ravel(points))


def _mean(values: np.ndarray) -> Estimate:
    error = values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.inf
    return Estimate(float(values.mean()), float(error))
