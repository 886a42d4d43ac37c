"""Mixed precision: the type in which networks multiply, and in which they hold their activations.

Weights, recurrent states, the sums of norms, S4 kernels, schedules, the sampler's state and solves stay float32.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16")
_chosen = jax.make_user_context(None)  # jit's caches tell its values apart


def check_precision(name: str) -> str:
    """Return the name, or refuse one that is not a precision."""
    if name not in PRECISIONS:
        raise InputError(f"The precision {name!r} is not known. Choose from {', '.join(PRECISIONS)}.")
    return name


def resolve_precision(name: str) -> str:
    """Return "float32" or "bfloat16". "auto" is the latter on an accelerator that multiplies it in hardware."""
    if check_precision(name) == "auto":
        return "bfloat16" if parallel.has_bfloat16() else "float32"
    return name


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Trace networks in this precision, whatever their models say, and every other product in full float32."""
    with _chosen(resolve_precision(name)), jax.default_matmul_precision("highest"):
        yield


def current_precision(default: str = "float32") -> str:
    """Return the precision of the enclosing `precision` block, or `default` outside any."""
    return _chosen.value or default


def keep_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return `function` bound to the current precision, for custom rules that JAX traces after the block has ended."""
    return precision(current_precision())(function)


def activation_dtype() -> DTypeLike | None:
    """Return the type in which activations are held, as the `dtype` of a Flax layer. None leaves them as they are."""
    return jnp.bfloat16 if current_precision() == "bfloat16" else None


def to_activation(x: Array) -> Array:
    """Round `x` to the type in which activations are held."""
    return x.astype(activation_dtype() or x.dtype)


def product(subscripts: str, left: Array, right: Array, *, exact: bool = False) -> Array:
    """Return the `einsum` of the operands as activations. It is summed in float32, and rounded unless `exact`."""
    if current_precision() == "float32":
        return jnp.einsum(subscripts, left, right)
    einsum = functools.partial(jnp.einsum, subscripts, precision="default")
    left, right = to_activation(left), to_activation(right)
    if not exact:
        return einsum(left, right)
    # XLA's CPU backend fails at run time on some layouts of bfloat16 operands with a float32 result.
    return jax.lax.platform_dependent(
        left,
        right,
        cpu=lambda *operands: einsum(*(operand.astype(jnp.float32) for operand in operands)),
        default=functools.partial(einsum, preferred_element_type=jnp.float32),
    )


def round_weights(tree: Any) -> Any:
    """Round the kernel and the bias of every dense layer once, where a loop would round them at each turn."""
    if not isinstance(tree, dict):
        return tree
    return jax.tree.map(to_activation, tree) if "kernel" in tree else {name: round_weights(tree[name]) for name in tree}
