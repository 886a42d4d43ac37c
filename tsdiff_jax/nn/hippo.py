"""The HiPPO-LegS system (Gu et al. 2020), on the host in float64."""

from typing import NamedTuple

import numpy as np

from tsdiff_jax.errors import InputError


class Modes(NamedTuple):
    """The system `x' = (diag(eigenvalues) - rank_one · rank_one*) x + drive · u`.

    Modes come in conjugate pairs. One of each is kept, so a sum over all is twice the real part of a sum over these.
    """

    eigenvalues: np.ndarray
    rank_one: np.ndarray
    drive: np.ndarray


def legs(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B of `x' = A x + B u`."""
    drive = np.sqrt(2 * np.arange(size) + 1.0)
    return -np.tril(np.outer(drive, drive), -1) - np.diag(np.arange(1.0, size + 1)), drive


def legs_modes(size: int) -> tuple[Modes, np.ndarray]:
    """Return LegS as diagonal plus rank one, and the basis V in which it is so: a readout C becomes C · V."""
    _check_size(size)
    transition, drive = legs(size)
    skew = transition + np.outer(drive, drive) / 2 + np.eye(size) / 2
    frequencies, basis = np.linalg.eigh(-1j * skew)
    basis = basis[:, size // 2 :]
    # An eigenvector's phase is up to the LAPACK at hand. Fixing it keeps saved readouts valid on any machine.
    basis *= np.exp(1j * np.angle(drive @ basis.conj()))
    in_basis = drive @ basis.conj()
    return Modes(-0.5 + 1j * frequencies[size // 2 :], in_basis / np.sqrt(2), in_basis), basis


def diagonal_modes(size: int) -> Modes:
    """Return S4D-Lin (Gu et al. 2022): evenly spaced frequencies and no low-rank part."""
    _check_size(size)
    count = size // 2
    return Modes(-0.5 + 1j * np.pi * np.arange(count), np.zeros(count, complex), np.ones(count, complex))


def _check_size(size: int) -> None:
    if size < 2 or size % 2:
        raise InputError(f"The state size must be even and positive, got {size}.")
