"""Network parts that the models share, as Flax Linen modules."""

from tsdiff_jax.nn.attention import LinearTransformerLayer, TransformerLayer, attend, attend_linearly
from tsdiff_jax.nn.codes import LevelEmbedding, level_codes, smooth_level_codes, time_codes
from tsdiff_jax.nn.layers import MLP, Dense, Dropout, gated, gelu, layer_norm, merge_residual
from tsdiff_jax.nn.narrow import NarrowDense, circular_pad, circular_taps, end_kernel
from tsdiff_jax.nn.products import (
    activation_dtype,
    check_precision,
    current_precision,
    keep_precision,
    precision,
    product,
    resolve_precision,
    round_weights,
    to_activation,
)
from tsdiff_jax.nn.recurrent import GRU, EncoderKind, StepEncoder, gru_update
from tsdiff_jax.nn.s4 import S4, Filter, S4Block
from tsdiff_jax.nn.weight_norm import add_gains, fold_gains

__all__ = [
    "GRU",
    "MLP",
    "S4",
    "Dense",
    "Dropout",
    "EncoderKind",
    "Filter",
    "LevelEmbedding",
    "LinearTransformerLayer",
    "NarrowDense",
    "S4Block",
    "StepEncoder",
    "TransformerLayer",
    "activation_dtype",
    "add_gains",
    "attend",
    "attend_linearly",
    "check_precision",
    "circular_pad",
    "circular_taps",
    "current_precision",
    "end_kernel",
    "fold_gains",
    "gated",
    "gelu",
    "gru_update",
    "keep_precision",
    "layer_norm",
    "level_codes",
    "merge_residual",
    "precision",
    "product",
    "resolve_precision",
    "round_weights",
    "smooth_level_codes",
    "time_codes",
    "to_activation",
]
