"""The precision of the networks' matrix products. Weights, norms, schedules, S4 kernels and solves stay float32."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.errors import InputError

PRECISIONS = ("float32", "bfloat16")
_chosen = jax.make_user_context("float32")  # jit's caches tell its values apart


def check_precision(name: str) -> str:
    if name not in PRECISIONS:
        raise InputError(f"The precision {name!r} is not known. Choose from {', '.join(PRECISIONS)}.")
    return name


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Trace dense layers and attention with operands of this type, and every other product in full float32.

    Outside it, JAX's own default applies, which rounds all float32 products on a GPU or a TPU.
    """
    with _chosen(check_precision(name)), jax.default_matmul_precision("highest"):
        yield


def current_precision() -> str:
    return _chosen.value


def product(subscripts: str, left: Array, right: Array) -> Array:
    """`einsum` in the current precision. Sums are taken, and returned, in float32."""
    if current_precision() == "float32":
        return jnp.einsum(subscripts, left, right)
    operands = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(subscripts, *operands, precision="default", preferred_element_type=jnp.float32)
