"""Network parts that the models share, as Flax Linen modules."""

from tsdiff_jax.nn.attention import LinearTransformerLayer, TransformerLayer, attend, attend_linearly
from tsdiff_jax.nn.embeddings import TimestepEmbedding, positional_encoding, smooth_timestep_features, timestep_features
from tsdiff_jax.nn.layers import MLP, Dense, Dropout, gated, gelu, layer_norm, merge_residual
from tsdiff_jax.nn.modules import apply, init, init_with_output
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
from tsdiff_jax.nn.recurrent import GRU, EncoderKind, StepEncoder, gru_scan, gru_step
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
    "LinearTransformerLayer",
    "NarrowDense",
    "S4Block",
    "StepEncoder",
    "TimestepEmbedding",
    "TransformerLayer",
    "activation_dtype",
    "add_gains",
    "apply",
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
    "gru_scan",
    "gru_step",
    "init",
    "init_with_output",
    "keep_precision",
    "layer_norm",
    "merge_residual",
    "positional_encoding",
    "precision",
    "product",
    "resolve_precision",
    "round_weights",
    "smooth_timestep_features",
    "timestep_features",
    "to_activation",
]
