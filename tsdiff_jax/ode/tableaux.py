"""Explicit Runge-Kutta methods, as data."""

from dataclasses import dataclass

import numpy as np

Row = tuple[float, ...]


@dataclass(frozen=True)
class Tableau:
    """A method whose last stage is the slope at the step's end, and so the next step's first.

    Args:
        rows: the weights of each stage after the first. The last row gives the step itself.
        order: of the step.
        error: the weights of the error estimate, whose size goes as the step to the power `order`.
        dense: for each stage, its weights on θ, θ², ... in the interpolant. None is a straight line.
        unroll: trace the field once for each stage, which runs faster and compiles slower than a loop.
    """

    rows: tuple[Row, ...]
    order: int
    error: Row | None = None
    dense: tuple[Row, ...] | None = None
    unroll: bool = True

    @property
    def matrix(self) -> np.ndarray:
        return np.array([np.pad(row, (0, len(self.rows) + 1 - len(row))) for row in ((), *self.rows)], float)

    @property
    def bulges(self) -> np.ndarray:
        """`(power, stage)` weights of the polynomial that, times θ(1 - θ), the interpolant adds to a straight line."""
        if self.dense is None:
            return np.zeros((0, len(self.rows) + 1))
        return (np.cumsum(self.dense, axis=1).T - self.matrix[-1])[:-1]


def _through(rows: tuple[Row, ...], midpoint: Row | None = None) -> tuple[Row, ...]:
    """Return the polynomial that has a step's end, its slopes at both ends, and the midpoint if there is one."""
    stages, powers = np.eye(len(rows) + 1), np.arange(1, 4 if midpoint is None else 5)
    conditions: list[tuple[np.ndarray, np.ndarray]] = [
        (powers == 1, stages[0]),
        (powers, stages[-1]),
        (powers**0, np.append(rows[-1], 0)),
    ]
    if midpoint is not None:
        conditions.append((0.5**powers, np.divide(midpoint, 2)))
    left, right = (np.array(side, float) for side in zip(*conditions, strict=True))
    return tuple(map(tuple, np.linalg.solve(left, right).T.tolist()))


def Euler() -> Tableau:
    """Return Euler's method, of order 1. It has no error estimate, so it needs fixed steps."""
    return Tableau(((1.0,),), order=1)


def Heun() -> Tableau:
    """Return Heun's method, of order 2, with Euler's as its error estimate."""
    rows = (1.0,), (0.5, 0.5)
    return Tableau(rows, order=2, error=(-0.5, 0.5, 0.0), dense=_through(rows))


def RK4() -> Tableau:
    """Return the classical Runge-Kutta method, of order 4. It needs fixed steps."""
    rows = (0.5,), (0.0, 0.5), (0.0, 0.0, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6)
    return Tableau(rows, order=4, dense=_through(rows))


# fmt: off
def Tsit5(*, unroll: bool = True) -> Tableau:
    """Tsitouras 2011. A good first choice."""
    rows = (
        (0.161,),
        (-0.008480655492356989, 0.335480655492357),
        (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
        (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
        (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383),
        (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774),
    )
    error = (
        0.001780011052225777, 0.0008164344596567469, -0.007880878010261995, 0.1447110071732629,
        -0.5823571654525552, 0.45808210592918697, -1 / 66,
    )
    dense = (
        (0.9999999999999998, -2.763706197274826, 2.913255461821913, -1.053088497729022),
        (0.0, 0.1317, -0.2234, 0.1017),
        (0.0, 3.930296236894751, -5.941033872131505, 2.490627285651253),
        (0.0, -12.41107716693368, 30.33818863028232, -16.5481028892449),
        (0.0, 37.50931341651104, -88.1789048947664, 47.37952196281928),
        (0.0, -27.89652628919729, 65.09189467479368, -34.87065786149661),
        (0.0, 1.5, -4.0, 2.5),
    )
    return Tableau(rows, 5, error, dense, unroll)


def Dopri5(*, unroll: bool = True) -> Tableau:
    """Dormand and Prince 1980, with the error estimate and the midpoint of Shampine 1986."""
    rows = (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    )
    error = 71 / 86400, 0.0, -142 / 50085, 71 / 2880, -5751 / 169600, 44 / 1575, -1 / 60
    midpoint = (
        6025192743 / 30085553152, 0.0, 51252292925 / 65400821598, -2691868925 / 45128329728,
        187940372067 / 1594534317056, -1776094331 / 19743644256, 11237099 / 235043384,
    )
    return Tableau(rows, 5, error, _through(rows, midpoint), unroll)
