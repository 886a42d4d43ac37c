"""Network parts that the models share, as Flax Linen modules."""

from tsdiff_jax.nn.attention import LinearTransformerLayer, TransformerLayer, attend, attend_linearly
from tsdiff_jax.nn.codes import LevelEmbedding, level_codes, smooth_level_codes, time_codes
from tsdiff_jax.nn.layers import MLP, Dense, Dropout, gated, gelu, layer_norm
from tsdiff_jax.nn.products import check_precision, current_precision, precision
from tsdiff_jax.nn.recurrent import GRU, EncoderKind, StepEncoder, gru_update
from tsdiff_jax.nn.s4 import S4, S4Block
from tsdiff_jax.nn.weight_norm import add_gains, fold_gains

__all__ = [
    "GRU",
    "MLP",
    "S4",
    "Dense",
    "Dropout",
    "EncoderKind",
    "LevelEmbedding",
    "LinearTransformerLayer",
    "S4Block",
    "StepEncoder",
    "TransformerLayer",
    "add_gains",
    "attend",
    "attend_linearly",
    "check_precision",
    "current_precision",
    "fold_gains",
    "gated",
    "gelu",
    "gru_update",
    "layer_norm",
    "level_codes",
    "precision",
    "smooth_level_codes",
    "time_codes",
]
