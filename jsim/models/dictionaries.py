"""A model as a dictionary: a Hugging Face config, or the fields of jsim's own file."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from jsim.config.files import require_tame
from jsim.config.in_memory import InMemory
from jsim.errors import InputError
from jsim.models.model import Model
from jsim.models.toml_file import FORMAT_VERSION, from_fields


def as_file(fields: Mapping[str, Any]) -> InMemory:
    """A copy with the values that a file would hold, so that both are read by the same rules."""
    try:
        values = json.loads(json.dumps(fields, default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a model's dictionary may hold only what a JSON file can: {error}.") from None
    return InMemory(values, hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest())


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"it has a {type(value).__name__}")


def name_in(fields: Mapping[str, Any]) -> str:
    """Without the folders of a checkpoint's path."""
    checkpoint = str(fields.get("_name_or_path") or "").rstrip("/").rpartition("/")[2]
    return str(fields.get("name") or checkpoint or fields.get("model_type") or "model")


def read_dictionary(fields: Mapping[str, Any], where: str) -> Model:
    require_tame(fields, where)
    name, rest = name_in(fields), {key: value for key, value in fields.items() if key != "name"}
    if "groups" in rest:
        if rest.get("format_version") == FORMAT_VERSION:
            del rest["format_version"]
        return from_fields({"name": name} | rest, where)
    from jsim.models.hf.reader import from_config

    return from_config(rest, name, where)
