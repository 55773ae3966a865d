"""Finding the model that `--model` names."""

from os import PathLike
from pathlib import Path

from jsim.errors import InputError, unknown
from jsim.models.model import Model
from jsim.models.toml_file import read_toml

_PRESETS = Path(__file__).with_name("presets")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_model(model: str | PathLike[str]) -> Model:
    """A preset by its name, or a TOML file by its path."""
    if model in preset_names():
        return read_toml(_PRESETS / f"{model}.toml")
    path = Path(model)
    if path.suffix.lower() == ".json":
        raise InputError(f"{path}: --model takes a preset or a TOML file; docs/models.md shows the form.")
    if path.suffix.lower() == ".toml" or path.is_file():
        return read_toml(path)
    raise unknown("model", str(model), preset_names())
