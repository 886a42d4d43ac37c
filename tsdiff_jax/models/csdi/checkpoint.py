"""Importing a checkpoint of the authors' code (github.com/ermongroup/CSDI)."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.csdi.model import CSDI
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.torch_layout import StateDict, split_outputs


def import_csdi(state_dict: Mapping[str, Any], *, heads: int = 8) -> tuple[CSDI, Params]:
    """Return the model and parameters held in a state dict, with the paper's noise schedule.

    Args:
        state_dict: arrays or CPU tensors under the authors' names, plus `step_code_table`: the buffer
            `diffmodel.diffusion_embedding.embedding`, which their checkpoints leave out. The weights were trained
            on PyTorch's float32 rounding of its huge angles, so it cannot be rebuilt here.
        heads: attention heads, which the weights do not reveal.
    """
    state = StateDict(state_dict)
    if "step_code_table" not in state:
        raise InputError(
            "The checkpoint lacks 'step_code_table'. Add it from the PyTorch model: "
            "state['step_code_table'] = model.diffmodel.diffusion_embedding.embedding"
        )
    codes, identities = state["step_code_table"], state["embed_layer.weight"]
    blocks = state.blocks("diffmodel.")
    if f"{blocks[0]}.time_layer.layers.0.linear1.weight" not in state:
        raise InputError(
            "The checkpoint has the layers of is_linear=True, from the package linear_attention_transformer. Ours "
            "differ, so only checkpoints with full attention can be imported."
        )
    hidden, first = (
        len(state[f"{blocks[0]}.time_layer.layers.0.linear1.weight"]),
        state.dense("diffmodel.input_projection"),
    )
    conditional = len(first["kernel"]) == 2
    side = state.dense(*(f"{block}.cond_projection" for block in blocks))
    time_width = len(side["kernel"]) - identities.shape[1] - conditional
    by_time, by_channel, if_observed = jnp.split(side["kernel"], [time_width, time_width + identities.shape[1]])

    model = CSDI.paper(
        len(identities),
        width=len(first["bias"]),
        blocks=len(blocks),
        heads=heads,
        conditional=conditional,
        level_width=codes.shape[1],
        time_width=time_width,
        channel_width=identities.shape[1],
        feed_forward_width=None if hidden == len(first["bias"]) else hidden,
    )
    if len(codes) != model.process.schedule.num_levels:
        raise InputError(f"The checkpoint has {len(codes)} noise levels; only the paper's schedule of 50 is imported.")
    network = {
        "level": state.level_embedding("diffmodel.", blocks),
        "side": {
            "identities": identities,
            "time": {"kernel": by_time, "bias": side["bias"]},
            "channel": {"kernel": by_channel},
            **({"observed": {"kernel": if_observed}} if conditional else {}),
        },
        "backbone": {
            "input": first,
            "head": state.dense("diffmodel.output_projection1"),
            "output": state.dense("diffmodel.output_projection2"),
            **{f"block_{number}": _block(state, block) for number, block in enumerate(blocks)},
        },
    }
    return model, {"inputs": {"values": jnp.zeros(len(identities))}, "level_codes": codes, "network": network}


def _block(state: StateDict, name: str) -> Params:
    return {
        "time": _transformer_layer(state, f"{name}.time_layer.layers.0"),
        "channel": _transformer_layer(state, f"{name}.feature_layer.layers.0"),
        **split_outputs(state.dense(f"{name}.mid_projection"), "gate", "content"),
        **split_outputs(state.dense(f"{name}.output_projection"), "residual", "skip"),
    }


def _transformer_layer(state: StateDict, name: str) -> Params:
    stacked = {"kernel": state[f"{name}.self_attn.in_proj_weight"].T, "bias": state[f"{name}.self_attn.in_proj_bias"]}
    return {
        "attention": split_outputs(stacked, "query", "key", "value")
        | {"out": state.dense(f"{name}.self_attn.out_proj")},
        "attention_norm": state.norm(f"{name}.norm1"),
        "expand": state.dense(f"{name}.linear1"),
        "contract": state.dense(f"{name}.linear2"),
        "output_norm": state.norm(f"{name}.norm2"),
    }
