"""Network parts that the models share, as Flax Linen modules."""

from tsdiff_jax.nn.attention import LinearTransformerLayer, TransformerLayer, attend, attend_linearly
from tsdiff_jax.nn.codes import LevelEmbedding, level_codes, smooth_level_codes, time_codes
from tsdiff_jax.nn.layers import Dense, Dropout, gated, gelu, layer_norm
from tsdiff_jax.nn.recurrent import EncoderKind, StepEncoder

__all__ = [
    "Dense",
    "Dropout",
    "EncoderKind",
    "LevelEmbedding",
    "LinearTransformerLayer",
    "StepEncoder",
    "TransformerLayer",
    "attend",
    "attend_linearly",
    "gated",
    "gelu",
    "layer_norm",
    "level_codes",
    "smooth_level_codes",
    "time_codes",
]
