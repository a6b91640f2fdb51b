"""A tiny random model of any architecture of transformers, made by shrinking its default config."""

import re

import torch
import transformers
from transformers.models.auto import modeling_auto

WORDS = 99
LAYERS = r"(num_hidden_layers|n_layers?|num_layers|depth|(num_)?(en|de)coder_layers)"
SMALL = {
    r"(hidden_size|n_embd|d_model|dim|emb(ed(ding)?)?_(dim|size)|word_embed_proj_dim)": 32,
    r"(\w*intermediate_size\w*|\w*ffn_(dim|hidden_size)|d_ff|dff|d_inner|n_inner|hidden_dim)": 48,
    r"(\w*attention_heads|n_heads?|num_heads|num_key_value_heads)": 2,
    r"(head_dim|d_kv)": 16,
    r"(\w*vocab_size\w*)": WORDS,
    r"(num_local_experts|num_experts|n_routed_experts|moe_num_experts)": 4,
    r"(num_experts_per_tok|moe_k)": 2,
    r"(max_position_embeddings|n_positions)": 64,
    r"(\w+_token_(id|index)|\w+_index)": 1,
}
MAX_PARAMETERS = 3_000_000


def shrink(config, depth):
    config, small = {str(key): value for key, value in config.items()}, {}
    layers = next((v for k, v in config.items() if re.fullmatch(LAYERS, k) and isinstance(v, int)), None)
    for key, value in config.items():
        if isinstance(value, dict):
            value = shrink(value, depth)
        elif isinstance(value, list) and len(value) == layers and "layer" in key:
            value = value[:depth]
        elif type(value) is int and value > 0:
            value = min(
                [value] + [new for keys, new in (SMALL | {LAYERS: depth}).items() if re.fullmatch(keys, key)]
            )
        small[key] = value
    return small


def names():
    """A class for each model_type: the one that generates text, or else the base model."""
    tables = ("", "FOR_MASKED_LM_", "FOR_CAUSAL_LM_", "FOR_SEQ_TO_SEQ_CAUSAL_LM_", "FOR_IMAGE_TEXT_TO_TEXT_")
    classes = {}
    for table in tables:
        classes |= getattr(modeling_auto, f"MODEL_{table}MAPPING_NAMES")
    return sorted({name for name in classes.values() if isinstance(name, str)})


def tiny(name, depth=3):
    """None for one that this way of shrinking does not suit, or that needs another library."""
    try:
        kind = getattr(transformers, name)
        config = kind.config_class.from_dict(shrink(kind.config_class().to_dict(), depth))
        with torch.device("meta"):
            if sum(part.numel() for part in kind(config).state_dict().values()) > MAX_PARAMETERS:
                return None
        return kind(config)
    except Exception:
        return None
