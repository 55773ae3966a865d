"""From a config.json to a `Model`. Whatever reads a field marks it as understood."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from jsim.config.files import read_small, require_tame
from jsim.config.limits import MAX_NESTING, MAX_TOKENS
from jsim.config.validation import Between, one_of
from jsim.errors import InputError
from jsim.models.hf.config import Config
from jsim.models.hf.extra_weights import extra_params, has_ngram_tables
from jsim.models.hf.groups import read_groups
from jsim.models.hf.layers import Layer, read_layers
from jsim.models.hf.left_over import check_left_over
from jsim.models.hf.mixers import has_kda
from jsim.models.hf.mlps import read_mlps
from jsim.models.hf.parts import Parts, split
from jsim.models.hf.quantization import quantized, stated_quantization
from jsim.models.hf.vision import projector_params, read_encoder, read_image_tokens, sees_whole_images
from jsim.models.model import BF16_BYTES, STATE_DTYPES, Kind, LayerGroup, Model, Shape
from jsim.models.toml_file import as_fields, from_fields

_LENGTH = ("model_max_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_STRETCHING_ROPES = ("linear", "dynamic")  # the others, such as YaRN, state the stretched length
SIDE_FILE = "hf_quant_config.json"
"""Where ModelOpt describes its quantization, beside a config that does not."""


def read_config(
    path: Path, name: str, shown_as: str | None = None, fetch: Callable[[str], object] | None = None
) -> Model:
    """`fetch` puts another of the checkpoint's files beside the config, if it has that file."""
    return from_config(load_json(path), name, shown_as or str(path), partial(_beside, path, fetch))


def from_config(
    values: Mapping[str, Any],
    name: str,
    where: str,
    beside: Callable[[list[str]], Config | None] = lambda assumed: None,
) -> Model:
    """`beside` finds the quantization that the config does not state, and may add to what is assumed."""
    if isinstance(experts := values.get("moe"), dict):  # in Mistral's files
        values = {key: value for key, value in values.items() if key != "moe"} | experts
    parts = split(values, where)
    top, config = parts.top, parts.text
    if top.flag("is_encoder_decoder"):
        raise top.refusal("is_encoder_decoder")
    if structure := top.get("refused") or config.get("refused"):
        raise config.refusal("model_type", f"its config does not show ({structure})")
    notes = []

    hidden = config.count("hidden_size", "n_embd", "d_model", "dim", "n_embed")
    length = _stated_length(config)
    max_model_len = length or (128_000 if config.name("dim") else 2048)  # only Mistral's own files have a dim
    assumed = [] if length else [f"The config states no length; {max_model_len:,} is taken."]
    layers = read_layers(config, length or MAX_TOKENS)
    state_dtype = _state_dtype(config)
    groups = list(read_groups(config, layers, hidden, state_dtype))
    if not any(group.kind is not Kind.CROSS for group in groups):
        raise config.error("no layer keeps a cache of text.")

    shape = _shape(parts, layers, hidden)
    cross = any(group.kind is Kind.CROSS for group in groups)
    if cross and not shape.encoder:
        raise config.refusal("cross_attention_layers without a vision_config")
    if shape.encoder:
        notes.append("The vision tower's parameters and time are estimated.")
        if not cross:
            groups.append(LayerGroup(Kind.EMBEDDING, 1, hidden * BF16_BYTES))
    elif parts.vision:
        assumed.append("The vision tower is no transformer, and is left out: the model takes text alone.")
    config.understand("expert_dtype")
    quantization = stated_quantization(parts) or beside(assumed)
    if parts.has_audio:
        assumed.append("The audio tower is left out of the weights.")
    if meta_tokens := config.optional("num_memory_tokens"):
        notes.append(
            f"Its {meta_tokens} meta tokens are the same for all requests, and are left out of the pool."
        )

    if has_ngram_tables(config):
        notes.append("Its n-gram tables stay in host memory, and are left out of the parameters and weights.")

    if config.get("use_bidirectional_attention") not in (None, False, "vision") and not shape.encoder:
        raise config.refusal("use_bidirectional_attention")
    if left_over := check_left_over(config):
        assumed.append(f"The weights may be miscounted, as jsim does not know {', '.join(left_over)}.")
    image_tokens = read_image_tokens(parts) if shape.encoder else None
    model = Model(
        name,
        max_model_len,
        tuple(groups),
        shape,
        state_dtype,
        image_tokens,
        assumed=" ".join(assumed),
        notes=tuple(notes),
        mtp_layers=config.mtp_layers() or top.mtp_layers(),
        splits_images=not (shape.encoder and sees_whole_images(parts)),
    )
    if quantization:
        model = quantized(model, parts, quantization, layers)
    # Fields that are each in range can still give a size that is not. The TOML form has the limits.
    return from_fields(as_fields(model), f"{where}, as a model")


def _beside(path: Path, fetch: Callable[[str], object] | None, assumed: list[str]) -> Config | None:
    try:
        if fetch:
            fetch(SIDE_FILE)
    except InputError:
        assumed.append(f"Hugging Face would not say if it has an {SIDE_FILE}; it is taken to be unquantized.")
    if not (file := path.with_name(SIDE_FILE)).is_file():
        return None
    whole = Config(load_json(file), str(file))
    return whole.table("quantization") or whole


def load_json(path: Path) -> dict[str, Any]:
    content = read_small(path)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the config. Fetch it with `git lfs pull`.")
    try:
        values = json.loads(content)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not JSON, or is cut short: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested over {MAX_NESTING} deep.") from None
    except ValueError:
        raise InputError(f"{path}: a number in it is too large to read.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold one JSON object, as a config.json does.")
    require_tame(values, path)
    return values


def _stated_length(config: Config) -> int | None:
    """The longest request that it allows, as vLLM 0.36 works it out.

    A linear or dynamic `rope_scaling` multiplies the length, except in Gemma 3. YaRN does not.
    """
    if not config.name(*_LENGTH):
        return None
    length, rope = config.count(*_LENGTH, most=MAX_TOKENS), config.table("rope_scaling", "rope_parameters")
    if rope and rope.get("rope_type", "type") in _STRETCHING_ROPES and not config.flag("length_is_stretched"):
        return int(length * rope.checked(Annotated[float, Between(0, MAX_TOKENS)], "factor", default=1))
    return length


def _state_dtype(config: Config) -> str:
    """Unless the config names one, it is vLLM's: fp32 for KDA and the Nemotron-H family, or else bf16."""
    known = Annotated[str, one_of("state dtype", (*STATE_DTYPES, "auto"))]
    dtype: str = config.checked(known, "mamba_ssm_cache_dtype", "mamba_ssm_dtype", default="auto")
    if dtype != "auto":
        return dtype
    return "float32" if has_kda(config) or config.flag("fp32_state") else "bfloat16"


def _shape(parts: Parts, layers: list[Layer], hidden: int) -> Shape:
    top, config, encoder = parts.top, parts.text, read_encoder(parts)
    extra = projector_params(parts, encoder, hidden) if encoder else 0
    extra += extra_params(config, hidden, len(layers))
    return Shape(
        hidden_size=hidden,
        vocab_size=config.count("vocab_size", "padded_vocab_size", default=top.optional("vocab_size")),
        tie_word_embeddings=_ties_embeddings(top, config),
        extra_params=extra,
        mlps=read_mlps(config, layers, hidden),
        encoder=encoder,
    )


def _ties_embeddings(top: Config, text: Config) -> bool:
    """Both may say. The whole overrules its text model only where it departs from its family's default."""
    name = "tie_word_embeddings"
    if text is top:  # transformers 4 left the field out when it was true. Mistral's own files never tie.
        return top.flag(name, default=not (top.has_defaults or top.name("dim")))
    first, second = (top, text) if top.departs_from_default(name) else (text, top)
    return first.flag(name, default=second.flag(name))
