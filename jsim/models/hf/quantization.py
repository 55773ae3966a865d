"""A checkpoint's quantization, as the mean bytes of a weight in each part of its model.

The checkpoint's lists of modules are followed layer by layer, for each block's input and output projections.
One input projection is not told from another, and MTP layers are taken to be quantized like the rest.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from jsim.models.blocks import DeltaNet, Matrix, Mixer, Mlp
from jsim.models.hf.config import Config
from jsim.models.hf.layers import Layer
from jsim.models.hf.mlps import mlps_by_layer
from jsim.models.hf.module_names import Module
from jsim.models.hf.parts import Parts
from jsim.models.hf.schemes import Scheme, UnknownSchemeError, has_fp8_cache, read_scheme
from jsim.models.model import Model
from jsim.models.quantization import QUANTIZATIONS, Part, WeightBytes
from jsim.models.weights import part_of, shape_of

_KEYS = ("quantization_config", "quantization", "compression_config")

# One of a block's input projections stands for all of them, and the output projection for itself.
_MIXER_PROJECTIONS = (
    ("q_proj", "q_b_proj", "qkv_proj", "wq_b", "in_proj", "in_proj_qkv", "in_proj_qkvz"),
    ("o_proj", "out_proj", "wo_b"),
)
_MLP_PROJECTIONS = (("up_proj", "gate_up_proj", "w3"), ("down_proj", "w2"))
_ATTENTION = ("self_attn", "attention", "attn", "mixer")
_MLP = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "mixer")
_EXPERTS = ("moe", "experts", *(f"{block}.experts{number}" for block in _MLP for number in ("", ".0")))
_SHARED = ("shared_mlp", *(f"{block}.shared_expert{plural}" for block in _MLP for plural in ("", "s")))

Block = Mixer | Mlp


def stated_quantization(parts: Parts) -> Config | None:
    return parts.top.table(*_KEYS) or parts.text.table(*_KEYS)


def quantized(model: Model, parts: Parts, config: Config, layers: list[Layer]) -> Model:
    """An unknown method keeps its name, which is an error once a size is needed."""
    model, shape = replace(model, kv_cache_dtype="fp8" if has_fp8_cache(config) else "auto"), shape_of(model)
    try:
        scheme = read_scheme(config, parts.text.get("expert_dtype") or parts.top.get("expert_dtype"))
    except UnknownSchemeError as unknown:
        return replace(model, shape=replace(shape, quantization=str(unknown)))
    blocks = _blocks(model, parts.text, layers)
    means = _mean_sizes(scheme, blocks, shape.hidden_size, beside_experts=parts.text.flag("enable_moe_block"))
    if not shape.tie_word_embeddings:
        means["head"] = scheme.size_of_head()
    usual = QUANTIZATIONS.get(scheme.method)
    is_usual = usual and all(getattr(usual, part) == size for part, size in means.items())
    sizes = None if is_usual else WeightBytes(**{str(part): size for part, size in means.items()})
    return replace(model, shape=replace(shape, quantization=scheme.method, weight_bytes=sizes))


def _blocks(model: Model, config: Config, layers: list[Layer]) -> Iterator[list[Block]]:
    """Of each layer. One mixer of a part stands for its others, as it only weighs their sizes."""
    mixers = {
        part_of(group.mixer): [group.mixer] for group in model.groups if group.mixer and group.heads_layers
    }
    for layer, mlps in zip(layers, mlps_by_layer(config, layers, shape_of(model).hidden_size), strict=True):
        attention = mixers.get("attention", []) if layer.attention else []
        yield [*attention, *(mixers.get("state", []) if layer.state else []), *mlps]


def _mean_sizes(
    scheme: Scheme, layers: Iterable[list[Block]], hidden: int, *, beside_experts: bool
) -> dict[Part, float]:
    """`beside_experts` says that a plain MLP in a layer of experts is not called a shared expert."""
    params: Counter[Part] = Counter()
    total: dict[Part, float] = {}
    for number, blocks in enumerate(layers):
        has_shared = not beside_experts and "experts" in map(part_of, blocks)
        for block in blocks:
            part, copies = part_of(block), block.experts if isinstance(block, Mlp) else 1
            for module, matrices in _modules(block, hidden, has_shared):
                count = copies * sum(outputs * inputs for outputs, inputs in matrices)
                size = scheme.size_of(module, number, is_expert=part == "experts")
                params[part] += count
                total[part] = total.get(part, 0) + count * size
    return {part: round(total[part] / count, 8) for part, count in params.items() if count}


def _modules(block: Block, hidden: int, has_shared: bool) -> Iterator[tuple[Module, list[Matrix]]]:
    matrices, projections = (
        block.matrices(hidden),
        _MLP_PROJECTIONS if isinstance(block, Mlp) else _MIXER_PROJECTIONS,
    )
    for names, some in zip(projections, (matrices[:-1], matrices[-1:]), strict=True):
        yield Module(_names_of(block, has_shared), names), some


def _names_of(block: Block, has_shared: bool) -> tuple[str, ...]:
    match part_of(block):
        case "experts":
            return _EXPERTS
        case "mlp":
            return _SHARED if has_shared else _MLP
        case "state" if not (isinstance(block, DeltaNet) and block.gate_rank):  # KDA is called attention
            return ("linear_attn", "mamba", "conv", "mixer")
    return _ATTENTION
