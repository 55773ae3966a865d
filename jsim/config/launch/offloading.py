"""vLLM's two ways to ask for its offloading connector, as jsim's options."""

from typing import Any

from jsim.config.launch.arguments import from_json
from jsim.errors import InputError

_SIZE, _BACKEND, _CONFIG = "kv-offloading-size", "kv-offloading-backend", "kv-transfer-config"
_CONNECTOR = "OffloadingConnector"
_OPTIONS = {
    "cpu_bytes_to_use": "kv_offloading_size",
    "block_size": "kv_offloading_block_size",
    "eviction_policy": "kv_offloading_policy",
    "offload_prompt_only": "kv_offloading_prompt_only",
}
_ONLY = {
    "eviction_policy": ("lru", "arc"),
    "spec_name": ("CPUOffloadingSpec",),
    "blocks_per_chunk": (1,),
    "store_threshold": (0, 1),
}
"""The values of the extra config with which the connector does what jsim's does."""
_PASSED_OVER = ("async_init", "async_init_pin_pace", "max_tracker_size", "self_describing_kv_events")
_WAY_OUT = "Take it out to simulate the server without."


def take_offloading(values: dict[str, Any]) -> dict[str, Any]:
    """Remove those flags. As in vLLM, a size chooses the connector and wins over the config's."""
    size, backend = values.pop(_SIZE, 0), values.pop(_BACKEND, "native")
    config, has_size = from_json(values.pop(_CONFIG, {})), from_json(size) != 0
    if has_size and backend != "native":
        raise InputError(f"jsim does not model a --{_BACKEND} other than native. {_WAY_OUT}")
    if not (has_size or config):
        return {}
    if not isinstance(config, dict) or not (has_size or config.get("kv_connector") == _CONNECTOR):
        raise InputError(f"jsim does not model --{_CONFIG}, except as JSON for {_CONNECTOR}. {_WAY_OUT}")
    extra = config.get("kv_connector_extra_config") or {}
    if not isinstance(extra, dict) or not all(_is_modelled(*each) for each in extra.items()):
        raise InputError(
            f"of the extra config in --{_CONFIG}, jsim models only cpu_bytes_to_use, block_size, "
            "offload_prompt_only and an eviction_policy of lru or arc. Take the rest out."
        )
    if not (has_size or extra.get("cpu_bytes_to_use")):
        raise InputError(f"{_CONNECTOR} has no size. Add cpu_bytes_to_use to its extra config, or --{_SIZE}.")
    options = {option: extra[key] for key, option in _OPTIONS.items() if extra.get(key) is not None}
    return options | {"kv_offloading_size": size if has_size else f"{extra['cpu_bytes_to_use']}B"}


def _is_modelled(key: str, value: object) -> bool:
    return value in _ONLY[key] if key in _ONLY else key in (*_OPTIONS, *_PASSED_OVER)
