"""What a forecast needs to know of each channel's history, as masked averages that gaps do not upset."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.first_stages.forecast.analogues import MOST_CYCLES, find_analogues

_HALF_LIVES = (1.0, 4.0, 16.0, 64.0)  # in steps
_CYCLE_HALF_LIVES = (0.2, 2.0, 8.0)  # in cycles
_LATEST_STEPS = 4
_FEW_CHANNELS = 8  # among fewer, what looks like a common change of roughness is mostly chance
_USUAL_SHARE = 0.1  # of the training data's step variance in a window's, so that a calm one is not certain
_WHITE_STEP_VARIANCE = 1.5  # standardised white noise has 2
_SMALLEST = 3e-4  # of a variance in the history's own units, under a logarithm


class Summary(NamedTuple):
    """A history in its own units: differences from the `last` observed value, divided by `scale`."""

    last: Array  # (channel,)
    scale: Array  # (channel,)
    candidates: Array  # (lead, channel, candidate): simple forecasts, which a regression combines
    volatility: Array  # (lead, channel, kind): logarithms of simple spreads, and how stale the history is
    seasonal: Array  # (lead, channel, feature): the forecasts and the ends of ranges that come from earlier cycles
    seasonal_spreads: Array  # (lead, channel, feature)
    moves: Array  # (lead, channel, feature): the candidates that add to a forecast
    volatility_ratio: Array  # (): the logarithm of how much rougher than usual all channels have lately been
    latest: Array  # (time, channel): the last steps, as differences from the history's level
    overview: Array  # (channel, feature): the latest values, and all of the above that is the same for every lead
    to_level: Array  # (channel,): from the last value to the long-run level, in a channel that is nearly white noise


def summarise(
    values: Array, observed: Array, usual_variance: Array, *, horizon: int, seasons: tuple[int, ...]
) -> Summary:
    """Summarise a `(time, channel)` history for a forecast of `horizon` steps."""
    length, channels = values.shape
    cycle = seasons[0] if seasons else 1
    latest = jnp.where(observed, jnp.arange(length)[:, None], -1).max(axis=0)
    values = jnp.where(observed, values, 0)
    last = jnp.take_along_axis(values, jnp.maximum(latest, 0)[None], axis=0)[0]
    values = jnp.where(observed, values - last, 0)

    memory = _ewm_weights(length, (3.0 * max(horizon, cycle, 4),))
    level = _average(memory, values, observed, 0.0)[0]
    variance = _average(memory, (values - level) ** 2, observed, 1.0)[0]
    scale = jnp.sqrt(variance + _USUAL_SHARE * usual_variance)
    nearly_white = usual_variance > _WHITE_STEP_VARIANCE
    values, level, usual_variance = values / scale, level / scale, usual_variance / scale**2

    fading = _ewm_weights(length, _HALF_LIVES)
    steady = [level[None], _average(fading, values, observed, 0.0)]
    steady_spreads = [_roughness(values, observed, 1, usual_variance)]
    drift, none = _drift(values, observed, cycle, horizon), jnp.zeros((0, horizon, channels))
    by_lead, spreads_by_lead, ranges, moves = [none], [none], [none], [drift]
    ahead = jnp.broadcast_to(level, (len(_CYCLE_HALF_LIVES), horizon, channels))
    for season in seasons:
        cycles, seen = (_by_cycle(part, season) for part in (values, observed))
        weights = _ewm_weights(len(cycles), _CYCLE_HALF_LIVES)
        profiles = _average(weights, cycles, seen, level)
        phases = np.arange(horizon) % season
        ahead = jnp.where(seen.any(axis=0)[phases], profiles[:, phases], ahead)
        anomalies = cycles - profiles[-1]
        by_lead.append(ahead)
        variances = _average(weights[-1:], anomalies**2, seen, 1.0)
        spreads_by_lead.append(variances[:, phases])
        if season == cycle:
            by_phase = jnp.sqrt(variances[0] + 0.1 * variances[0].mean(axis=0) + _SMALLEST)
            moves.append(_swing_moves(cycles, seen, profiles[-1], phases))
        anomalies = anomalies.reshape(-1, channels)[-length:]
        # An anomaly in a lively phase, such as the evening, says less about a calm one.
        relative = anomalies / by_phase[np.arange(-length, 0) % cycle]
        moves.append(_average(fading[:3], relative, observed, 0.0)[:, None] * by_phase[np.arange(horizon) % cycle])
        if season == cycle and len(cycles) > 3:
            found = find_analogues(cycles[-MOST_CYCLES:], seen[-MOST_CYCLES:], profiles[-1], min(horizon, season))
            centres, below, above = (part[:, phases] for part in found)
            by_lead.append(centres)
            spreads_by_lead.append((below + above) ** 2)
            ranges += [centres[: len(below)] - 3 * below, centres[: len(above)] + 3 * above]
        recent = _average(np.vstack([_ewm_weights(length, (0.1,)), fading]), anomalies, observed, 0.0)
        steady.append(recent)
        if channels > 1:  # what all channels share tends to last longer than what one shows alone
            steady.append(jnp.broadcast_to(recent[1:4].mean(axis=1, keepdims=True), (3, channels)))
        steady_spreads.append(_roughness(values, observed, season, 1.0))

    flat = jnp.concatenate(steady)
    to_mean = _to_fitted_mean(last / scale + steady[1][-1], observed.sum(axis=0)) * nearly_white
    staleness = jnp.log1p(length - 1.0 - latest)
    scarcity = jnp.log((length + 1) / (observed.sum(axis=0) + 1))
    flat_spreads = jnp.vstack([_log_spread(jnp.concatenate(steady_spreads)), staleness, scarcity])
    log_spreads, (lately, usually) = (
        _log_spread(jnp.concatenate(spreads_by_lead)),
        _log_spread(steady_spreads[bool(seasons)]),
    )
    count = min(length, int(np.clip(2 * cycle, 32, 96)))
    recent_values = jnp.where(observed[-count:], values[-count:] - level, 0)
    return Summary(
        last,
        scale,
        _per_cell(jnp.vstack([flat, to_mean]), [*moves, *by_lead], horizon),
        _per_cell(flat_spreads, [log_spreads], horizon),
        jnp.moveaxis(jnp.concatenate([*by_lead, *ranges]), 0, -1),
        jnp.moveaxis(log_spreads, 0, -1),
        jnp.moveaxis(jnp.concatenate(moves), 0, -1),
        (lately - usually).sum() / (channels + _FEW_CHANNELS),
        recent_values[-_LATEST_STEPS:],
        jnp.concatenate([recent_values, flat, flat_spreads]).T,
        to_mean + steady[1][-1] * nearly_white,
    )


def _ewm_weights(length: int, half_lives: tuple[float, ...]) -> np.ndarray:
    """Return weights `(half-life, time)` that fall with age, but never to zero, so that any value can stand in."""
    age = np.arange(length)[::-1]
    return (0.5 ** (age / np.array(half_lives)[:, None]) + 1e-6 / (1 + age) ** 2).astype(np.float32)


def _average(weights: np.ndarray, values: Array, present: Array, otherwise: Array | float) -> Array:
    total = jnp.tensordot(weights, jnp.where(present, values, 0), 1)
    weight = jnp.tensordot(weights, present.astype(values.dtype), 1)
    return jnp.where(weight > 0, total / jnp.where(weight > 0, weight, 1), otherwise)


def _by_cycle(steps: Array, season: int) -> Array:
    return jnp.pad(steps, ((-len(steps) % season, 0), (0, 0))).reshape(-1, season, steps.shape[1])


def _roughness(values: Array, observed: Array, lag: int, otherwise: Array | float) -> Array:
    """Return the squared mean size of the changes over `lag` steps, lately and for longer."""
    changes, present = values[lag:] - values[:-lag], observed[lag:] & observed[:-lag]
    return _average(_ewm_weights(len(changes), (8.0, 100.0)), jnp.abs(changes), present, otherwise**0.5) ** 2


def _drift(values: Array, observed: Array, cycle: int, horizon: int) -> Array:
    """Return what the history's slope adds to the last value, and to the last cycle: `(2, lead, channel)`."""
    changes, present = values[cycle:] - values[:-cycle], observed[cycle:] & observed[:-cycle]
    slope = _average(_ewm_weights(len(changes), (4.0 * max(cycle, horizon, 12),)), changes, present, 0.0) / cycle
    leads = np.arange(horizon)
    return slope * np.stack([leads + 1, (leads // cycle + 1) * cycle]).astype(np.float32)[..., None]


def _swing_moves(cycles: Array, seen: Array, profile: Array, phases: np.ndarray) -> Array:
    """Return what it adds if cycles go on being larger or smaller than their profile: `(kind, lead, channel)`."""
    shape, filled = profile - profile.mean(axis=0), jnp.where(seen, cycles, profile)[-3:]
    gain = ((filled - profile) * shape).mean(axis=1) / ((shape**2).mean(axis=0) + 0.02)
    from_now = shape[phases] - shape[-1]
    return jnp.stack(
        [gain[-1] * shape[phases], *(one * from_now for one in (gain[-1], gain.mean(0), gain[-1].clip(-1, 1).mean()))]
    )


def _to_fitted_mean(offset: Array, count: Array) -> Array:
    """Return the way back to zero, unless the history's mean is further from it than chance explains.

    Without this, noise such as log returns would be forecast to go on with its recent mean.
    """
    return -offset / (1 + (offset**2 * jnp.minimum(count, 2 * _HALF_LIVES[-1]) / 12) ** 3)


def _log_spread(variance: Array) -> Array:
    return 0.5 * jnp.log(variance + _SMALLEST)


def _per_cell(steady: Array, by_lead: list[Array], horizon: int) -> Array:
    spread_out = jnp.broadcast_to(steady[:, None], (len(steady), horizon, steady.shape[1]))
    return jnp.moveaxis(jnp.concatenate([spread_out, *by_lead]), 0, -1)
