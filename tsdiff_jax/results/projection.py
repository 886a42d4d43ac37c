"""Making paths keep hard constraints, by moving them or by rejecting them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tsdiff_jax.checks import check_count
from tsdiff_jax.errors import InputError
from tsdiff_jax.results.constraints import Cells, Constraint, Constraints, Order, Rows, RunningTotal
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.truncation import condition_on_inequalities
from tsdiff_jax.tables.columns import Label
from tsdiff_jax.tables.items import of_item, stable_hash

_PILOTS, _PILOT_VALUES = 2000, 20_000_000  # the paths whose covariance decides how all are moved
_PILOTS_FOR_EQUALITY, _PILOTS_FOR_RANGES = 20, 400
_MOST_TRIES, _MOST_TRIED_VALUES = 1000, 2_000_000_000  # for each path wanted, and in all
_TOLERANCE = 1e-9

Draw = Callable[[int, int], list[Paths]]  # takes a number of paths and a seed


class Request(NamedTuple):
    num_samples: int
    seed: int
    constraints: Constraints = ()
    reject: bool = False
    first_sample: int = 0


@dataclass(frozen=True)
class Region:
    """The values that one item's drawn cells may take together. Making one refuses an infeasible set."""

    rows: Rows
    limits: np.ndarray  # (2, cell), with every row of one cell folded in
    ordered: list[tuple[np.ndarray, np.ndarray]]  # pairs of drawn cells
    ranges: Rows  # the inequalities that paths are conditioned on. Ordered columns may well meet, so those are not.

    @classmethod
    def of(cls, constraints: Constraints, blank: Paths, columns: Sequence[Label]) -> "Region":
        """`blank` gives the times, the observed values and the limits."""
        chosen: list[Any] = list(constraints) if isinstance(constraints, Sequence) else [constraints]
        if strange := [one for one in chosen if not isinstance(one, Constraint)]:
            raise InputError(f"A constraint is a Bound, a Pin, a Total, a Sum or an Order; got {strange[0]!r}.")
        chosen += [RunningTotal(columns[channel]) for channel in np.flatnonzero(blank.support.rising).tolist()]
        cells, drawn = Cells(blank.index, columns), np.isnan(blank.given).ravel()
        limits = blank.support.limits[:, np.flatnonzero(drawn) % len(columns)]
        for channel in np.flatnonzero(blank.support.circle[1]):
            start, period = blank.support.circle[:, channel]
            own = np.flatnonzero(drawn) % len(columns) == channel
            limits[:, own] = limits[:, own].clip(start, start + period * (1 - 1e-12))
        parts = [_given(one.rows(cells), blank.given.ravel()) for one in chosen]
        if not _feasible(parts, limits):
            raise InputError(f"No path{of_item(blank.id)} can keep {_conflict(chosen, parts, limits, blank)}.")
        rows, number = _join(parts), np.cumsum(drawn) - 1
        single = np.diff(rows.matrix.indptr) == 1
        cell, weight = rows.matrix[single].indices, rows.matrix[single].data
        low, high = np.sort([rows.low[single] / weight, rows.high[single] / weight], axis=0)
        np.maximum.at(limits[0], cell, low)
        np.minimum.at(limits[1], cell, high)
        pairs = (pair for one in chosen if isinstance(one, Order) for pair in one.pairs(cells))
        ordered = [(number[a[drawn[a] & drawn[b]]], number[b[drawn[a] & drawn[b]]]) for a, b in pairs]
        is_order = np.concatenate(
            [
                np.full(len(part.low), isinstance(one, Order | RunningTotal))
                for one, part in zip(chosen, parts, strict=True)
            ]
        )
        used = np.diff(rows.matrix.indptr) > 0
        return cls(_select(rows, used), limits, ordered, _select(rows, used & ~is_order & (rows.low < rows.high)))

    @property
    def equalities(self) -> Rows:
        return _select(self.rows, self.rows.low == self.rows.high)

    def holds(self, paths: np.ndarray) -> np.ndarray:
        sums = paths @ self.rows.matrix.T
        inside = (self.limits[0] <= paths) & (paths <= self.limits[1])
        return ((self.rows.low <= sums) & (sums <= self.rows.high)).all(axis=1) & inside.all(axis=1)

    def project(self, paths: np.ndarray, pilots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Condition on the rows as if the distribution were Gaussian, then move to the nearest point inside."""
        (matrix, wanted, _), given = self.equalities, pilots
        if 0 < len(wanted) <= len(pilots) // _PILOTS_FOR_EQUALITY:
            swings = pilots - pilots.mean(axis=0)
            measured = swings @ matrix.T
            size = np.maximum(measured.std(axis=0), 1e-300)
            gain = np.linalg.lstsq(measured / size, swings, rcond=1e-4)[0]
            paths, given = (own + (wanted - own @ matrix.T) / size @ gain for own in (paths, pilots))
        paths = condition_on_inequalities(paths, given, self.ranges, rng)
        outside = ~self.holds(paths)
        if outside.any() and (np.diff(self.rows.matrix.indptr) > 1).any():
            paths[outside] = self._nearest(paths[outside], pilots)
        return self._exactly(paths)

    def _nearest(self, paths: np.ndarray, pilots: np.ndarray) -> np.ndarray:
        """Each cell moves in units of its own spread, so a sure one stays nearly where it is."""
        import osqp  # slow to import

        used = np.unique(self.rows.matrix.indices)
        centre, spread = pilots[:, used].mean(axis=0), pilots[:, used].std(axis=0)
        spread = np.maximum(spread, 1e-3 * (np.median(spread[spread > 0]) if spread.any() else 1e3))
        rows = _join(
            [self.rows._replace(matrix=self.rows.matrix[:, used]), Rows(_identity(used), *self.limits[:, used])]
        )
        matrix = rows.matrix * spread
        size = sparse.linalg.norm(matrix, axis=1)
        ends = [(end - rows.matrix @ centre) / size for end in (rows.low, rows.high)]
        solver = osqp.OSQP()
        accuracy = {"eps_abs": _TOLERANCE, "eps_rel": _TOLERANCE, "max_iter": 5000, "eps_prim_inf": 1e-12}
        problem = sparse.csc_matrix(_identity(used)), 0 * centre, sparse.csc_matrix(matrix / size[:, None]), *ends
        solver.setup(*problem, verbose=False, adaptive_rho_interval=25, **accuracy)
        for path in paths:
            solver.update(q=(centre - path[used]) / spread)
            result = solver.solve(raise_error=False)
            solved = result.info.status == "solved"
            nearest = result.x if solved else _nearest_by_simplex((path[used] - centre) / spread, *problem[2:])
            path[used] = centre + spread * nearest
        return paths

    def _exactly(self, paths: np.ndarray) -> np.ndarray:
        """Remove the solver's last rounding from limits and orders, which users compare with `<=`."""
        paths = paths.clip(*self.limits)
        for _ in self.ordered:
            for lesser, greater in self.ordered:
                paths[:, greater] = np.maximum(paths[:, lesser], paths[:, greater]).clip(max=self.limits[1, greater])
        for _ in self.ordered:
            for lesser, greater in self.ordered:
                paths[:, lesser] = np.minimum(paths[:, lesser], paths[:, greater])
        return paths


def find_regions(constraints: Constraints, blanks: Sequence[Paths], columns: Sequence[Label]) -> list[Region]:
    return [Region.of(constraints, blank, columns) for blank in blanks] if constraints else []


def draw_constrained(draw: Draw, blanks: Sequence[Paths], columns: Sequence[Label], request: Request) -> list[Paths]:
    """Return paths for each of `blanks` that keep the constraints."""
    num_samples, seed, constraints, reject, first_sample = request
    check_count("first_sample", first_sample, 0)
    if not (regions := find_regions(constraints, blanks, columns)):
        return draw(num_samples, seed)
    cells = max(sum(region.limits.shape[1] for region in regions), 1)
    affordable = int(np.clip(_PILOT_VALUES // cells, 100, _PILOTS))
    if reject:
        kept = _reject(draw, regions, request, max(affordable, num_samples), cells)
    else:
        pilots = affordable if any(len(region.equalities.low) for region in regions) else 100
        pilots = max(pilots, min(_PILOTS_FOR_RANGES, affordable) * any(len(region.ranges.low) for region in regions))
        drawn = (
            replace(paths, support=paths.support.continuous()).drawn() for paths in draw(max(num_samples, pilots), seed)
        )
        kept = [
            region.project(
                own[:num_samples],
                own[: max(pilots, min(num_samples, affordable))],
                np.random.default_rng([seed, first_sample, stable_hash(blank.id)]),
            )
            for region, own, blank in zip(regions, drawn, blanks, strict=True)
        ]
    # Rounding a path that was moved would break its constraints again.
    blanks = blanks if reject else [replace(blank, support=blank.support.continuous()) for blank in blanks]
    return [blank.holding(own) for blank, own in zip(blanks, kept, strict=True)]


def _reject(draw: Draw, regions: Sequence[Region], request: Request, batch: int, cells: int) -> list[np.ndarray]:
    wanted = request.num_samples
    if any(len(region.equalities.low) for region in regions):
        raise InputError("No draw hits an exact value, so rejection cannot. Give a range, or leave reject out.")
    kept = [np.zeros((0, region.limits.shape[1])) for region in regions]
    tried, most = 0, min(_MOST_TRIES * max(wanted, 20), _MOST_TRIED_VALUES // cells)
    while (fewest := min(map(len, kept))) < wanted:
        if tried * wanted > (fewest + 3 + 2 * fewest**0.5) * most:
            raise InputError(
                f"Only {fewest} of {tried:,} paths kept the constraints, too few for rejection. Loosen them, or leave "
                "reject out."
            )
        round_seed = int(np.random.SeedSequence([request.seed, tried, request.first_sample]).generate_state(1)[0])
        drawn = (paths.drawn() for paths in draw(batch, round_seed))
        kept = [
            np.vstack([old, new[region.holds(new)]])[:wanted]
            for old, new, region in zip(kept, drawn, regions, strict=True)
        ]
        tried += batch
    return kept


def _nearest_by_simplex(point: np.ndarray, matrix: sparse.csc_matrix, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the allowed point with the least absolute change. It is exact where OSQP, a first-order method, stalls."""
    from scipy import optimize  # slow to import

    both_ways = optimize.LinearConstraint(sparse.hstack([matrix, -matrix]), low - matrix @ point, high - matrix @ point)
    result = optimize.milp(np.ones(2 * len(point)), constraints=both_ways)
    if not result.success:
        raise InputError("The constraints leave too little room to be met accurately. Loosen one of them.")
    return point + np.subtract(*np.split(result.x, 2))


def _identity(cells: np.ndarray) -> sparse.csr_array:
    return sparse.eye_array(len(cells), format="csr")


def _given(rows: Rows, values: np.ndarray) -> Rows:
    """Move the observed cells to the rows' ends. A row with no other cells is forgiven its rounding."""
    known, matrix = np.nan_to_num(values), rows.matrix[:, np.isnan(values)]
    slack = _TOLERANCE * (abs(rows.matrix) @ np.abs(known)) * (np.diff(matrix.indptr) == 0)
    return Rows(matrix, rows.low - rows.matrix @ known - slack, rows.high - rows.matrix @ known + slack)


def _join(parts: Sequence[Rows]) -> Rows:
    matrices, lows, highs = zip(*parts, strict=True)
    return Rows(sparse.vstack(matrices, format="csr"), np.concatenate(lows), np.concatenate(highs))


def _select(rows: Rows, which: np.ndarray) -> Rows:
    return Rows(*(part[which] for part in rows))


def _feasible(parts: Sequence[Rows], limits: np.ndarray) -> bool:
    from scipy import optimize  # slow to import

    if not parts:
        return True
    rows = _join(parts)
    fixed = np.diff(rows.matrix.indptr) == 0
    if (fixed & ((rows.low > 0) | (rows.high < 0))).any():
        return False
    if fixed.all():
        return True
    problem = {"constraints": optimize.LinearConstraint(*rows), "bounds": optimize.Bounds(*limits)}
    return optimize.milp(np.zeros(limits.shape[1]), **problem).success


def _conflict(constraints: Sequence[Any], parts: Sequence[Rows], limits: np.ndarray, blank: Paths) -> str:
    """Name a set of the constraints that cannot hold, and of which every smaller one can."""
    needed = list(range(len(parts)))
    for number in list(needed):
        if not _feasible([parts[other] for other in needed if other != number], limits):
            needed.remove(number)
    reasons = [repr(constraints[number]) for number in needed]
    if _feasible([parts[number] for number in needed], np.full_like(limits, np.inf) * [[-1], [1]]):
        ends = sorted(
            {f"{low:g} to {high:g}" for low, high in blank.support.limits.T if low > -np.inf or high < np.inf}
        )
        reasons.append(f"the columns' bounds ({', '.join(ends[:4])})")
    if not np.isnan(blank.given).all():
        reasons.append("the observed values")
    return " and ".join(reasons) + " at once" * (len(reasons) > 1)
