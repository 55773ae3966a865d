"""A decoder with the weights of a `transformers` model."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from jsim.errors import InputError
from jsim.gpu_validate.kernels.interface import Activation, DeltaShape
from jsim.gpu_validate.network import layers
from jsim.gpu_validate.network.decoder import Block, Decoder
from jsim.gpu_validate.network.layers import Norm, Owner
from jsim.models.blocks import Attention, Heads
from jsim.models.model import Kind, Model

FAMILIES = (
    *("gemma2", "jamba", "llama", "llama4_text", "ministral", "mistral", "mllama_text_model"),
    *("qwen2", "qwen3", "qwen3_5_text"),
)
_NORMS_ADD_ONE = ("gemma2", "qwen3_5_text")
_ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "gelu_pytorch_tanh": "gelu"}
_KINDS = {"sliding_attention": Kind.SLIDING, "chunked_attention": Kind.CHUNKED}
_CHANGING_ROPES = ("dynamic", "longrope")


def refuse_unknown(config: Any) -> None:
    """`config` is the text model's."""
    if config.model_type not in FAMILIES:
        raise InputError(
            f"the harness loads checkpoints of {', '.join(FAMILIES)}, not of {config.model_type}."
        )
    lacking = [
        name
        for name in ("mlp_bias", "attention_bias", "mamba_proj_bias", "moe_layers", "attn_temperature_tuning")
        if getattr(config, name, None)
    ]
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in _CHANGING_ROPES:
        lacking.append("a rotary embedding that changes with the length")
    if _activation(config) not in _ACTIVATIONS:
        lacking.append(_activation(config))
    if lacking:
        raise InputError(f"the harness cannot load a checkpoint with {lacking[0]}.")


def _activation(config: Any) -> str:
    return str(getattr(config, "hidden_activation", None) or config.hidden_act)


class Checkpoint:
    def __init__(self, reference: Any, model: Model, where: torch.device, dtype: torch.dtype) -> None:
        """`reference` is a causal language model, and `model` what jsim reads from its config."""
        self._reference, self._config = reference, reference.config.get_text_config()
        self._family: str = self._config.model_type
        self._model, self._where, self._dtype = model, where, dtype
        self._owners: Counter[int] = Counter()
        self._rotary = None
        if rotary := getattr(reference.model, "rotary_emb", None):
            self._rotary = layers.Rotary(rotary.inv_freq.float().to(where), rotary.attention_scaling)

    def decoder(self) -> Decoder:
        body, head = self._reference.model, self._reference.lm_head
        embeddings = self._copy(body.embed_tokens.weight)
        return Decoder(
            embeddings,
            [block for number, layer in enumerate(body.layers) for block in self._blocks(number, layer)],
            self._norm(_first(body, "norm", "final_layernorm")),
            embeddings if head.weight is body.embed_tokens.weight else self._copy(head.weight),
            embedding_scale=self._config.hidden_size**0.5 if self._family == "gemma2" else 1.0,
            soft_cap=getattr(self._config, "final_logit_softcapping", None) or 0.0,
        )

    def _copy(self, *parts: Tensor) -> Tensor:
        return torch.cat([part.detach() for part in parts]).to(self._where, self._dtype).contiguous()

    def _exact(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self._where, torch.float32)

    def _norm(self, module: Any) -> Norm:
        weight = module.weight.float() + (self._family in _NORMS_ADD_ONE)
        return Norm(self._copy(weight), self._config.rms_norm_eps)

    def _owner(self, kind: Kind) -> Owner:
        """The next layer of that kind."""
        index = next(index for index, group in enumerate(self._model.groups) if group.kind is kind)
        self._owners[index] += 1
        return Owner(index, self._owners[index] - 1)

    def _heads(self, owner: Owner) -> Heads:
        mixer = self._model.groups[owner.group].mixer
        assert isinstance(mixer, Attention)
        return mixer.kernel_heads

    def _blocks(self, number: int, layer: Any) -> Iterator[Block]:
        mixer: Any
        mlp = self._mlp(_first(layer, "mlp", "feed_forward"))
        if hasattr(layer, "cross_attn"):
            mixer = self._cross_attention(layer.cross_attn, layer.cross_attn_attn_gate.tanh().item())
            mlp = layers.Mlp(mlp.up, mlp.down * layer.cross_attn_mlp_gate.tanh().item(), mlp.activation, True)
        elif hasattr(layer, "mamba"):
            mixer = self._mamba(layer.mamba)
        elif hasattr(layer, "linear_attn"):
            mixer = self._delta_net(layer.linear_attn)
        else:
            mixer = self._attention(number, layer.self_attn)
        first = self._norm(layer.input_layernorm)
        second = self._norm(_first(layer, "post_attention_layernorm", "pre_ff_layernorm"))
        if self._family == "gemma2":
            yield Block(first, mixer, second)
            yield Block(
                self._norm(layer.pre_feedforward_layernorm), mlp, self._norm(layer.post_feedforward_layernorm)
            )
        else:
            yield from (Block(first, mixer), Block(second, mlp))

    def _mlp(self, module: Any) -> Any:
        activation = _ACTIVATIONS[_activation(self._config)]
        if experts := getattr(module, "experts", None):
            mlps = layers.Mlp(self._copy(experts.gate_up_proj), self._copy(experts.down_proj), activation)
            return layers.Experts(self._copy(module.router.weight), module.top_k, mlps)
        up = self._copy(module.gate_proj.weight, module.up_proj.weight)
        return layers.Mlp(up, self._copy(module.down_proj.weight), activation)

    def _attention(self, number: int, module: Any) -> layers.SelfAttention:
        types = getattr(self._config, "layer_types", None)
        kind = _KINDS.get(types[number], Kind.FULL) if types else Kind.SLIDING
        owner = self._owner(kind if self._model.has(kind) else Kind.FULL)
        heads, projections = self._heads(owner), (module.q_proj, module.k_proj, module.v_proj)
        weights, rotary = [each.weight for each in projections], self._rotary
        norms = tuple(
            self._norm(getattr(module, name)) for name in ("q_norm", "k_norm") if hasattr(module, name)
        )
        if self._family == "qwen3_5_text":  # each head's query is followed by its gate
            queries, gates = weights[0].unflatten(0, (heads.queries, 2, -1)).transpose(0, 1).flatten(1, 2)
            weights = [queries, *weights[1:], gates]
        if self._family == "llama4_text":  # it rotates neighbours, and has no rotation in its full layers
            weights[:2] = (
                each.unflatten(0, (-1, heads.size // 2, 2)).transpose(1, 2).flatten(0, 2)
                for each in weights[:2]
            )
            rotary = rotary if module.use_rope else None
            norms = (
                (Norm(self._copy(torch.ones(heads.size)), self._config.rms_norm_eps),)
                * 2
                * hasattr(module, "qk_norm")
            )
        return layers.SelfAttention(
            owner,
            heads,
            self._copy(*weights),
            self._copy(module.o_proj.weight),
            module.scaling,
            rotary,
            None if module.q_proj.bias is None else self._copy(*(each.bias for each in projections)),
            getattr(self._config, "attn_logit_softcapping", None) or 0.0,
            norms,
        )

    def _cross_attention(self, module: Any, gate: float) -> layers.CrossAttention:
        owner = self._owner(Kind.CROSS)
        return layers.CrossAttention(
            owner,
            self._heads(owner),
            self._copy(module.q_proj.weight),
            self._copy(module.k_proj.weight, module.v_proj.weight),
            self._copy(module.o_proj.weight * gate),
            (self._norm(module.q_norm), self._norm(module.k_norm)),
        )

    def _convolution(self, module: Any) -> tuple[Tensor, Tensor]:
        bias = torch.zeros(len(module.weight)) if module.bias is None else module.bias
        return self._copy(module.weight[:, 0].T), self._copy(bias)

    def _mamba(self, module: Any) -> layers.Mamba:
        return layers.Mamba(
            self._owner(Kind.STATE),
            self._copy(module.in_proj.weight),
            self._copy(module.x_proj.weight),
            self._copy(module.dt_proj.weight),
            self._copy(module.out_proj.weight),
            self._copy(module.dt_proj.bias),
            self._convolution(module.conv1d),
            -self._exact(module.A_log).exp(),
            self._exact(module.D),
            tuple(map(self._norm, (module.dt_layernorm, module.b_layernorm, module.c_layernorm))),
        )

    def _delta_net(self, module: Any) -> layers.DeltaNet:
        projections = (module.in_proj_qkv, module.in_proj_z, module.in_proj_b, module.in_proj_a)
        return layers.DeltaNet(
            self._owner(Kind.STATE),
            DeltaShape(module.num_k_heads, module.num_v_heads, module.head_k_dim, module.head_v_dim),
            self._copy(*(each.weight for each in projections)),
            self._copy(module.out_proj.weight),
            self._convolution(module.conv1d),
            -self._exact(module.A_log).exp(),
            self._copy(module.dt_bias),
            Norm(self._copy(module.norm.weight), self._config.rms_norm_eps),
        )


def _first(module: Any, *names: str) -> Any:
    return next(getattr(module, name) for name in names if hasattr(module, name))
