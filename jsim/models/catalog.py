"""Finding the model that `--model` names."""

import re
from functools import partial
from os import PathLike, fspath
from pathlib import Path

from jsim.config.in_memory import in_memory
from jsim.errors import InputError, unknown
from jsim.models.dictionaries import read_dictionary
from jsim.models.hub import download, download_if_there, local_path
from jsim.models.model import Model
from jsim.models.toml_file import read_toml

_PRESETS = Path(__file__).with_name("presets")
_CONFIG_NAMES = ("config.json", "params.json")
_AROUND_THE_SHAPE = re.compile(r"^(.*/)?(meta-)?|-(instruct|chat|it|hf)(?=-|$)")
_OR_LOCAL = "or give --model a config.json that you have, or a preset"


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def preset_of(checkpoint: str) -> str | None:
    """The one with the shape of a Hugging Face name or a folder's, such as `Qwen/Qwen2.5-7B-Instruct`.

    A name that says any more, such as `-FP8`, has none.
    """
    name = _AROUND_THE_SHAPE.sub("", checkpoint.lower().rstrip("/"))
    return name if name in preset_names() else None


def load_model(model: str | PathLike[str]) -> Model:
    """A preset, a dictionary, a TOML file, a config.json or its folder, or else a Hugging Face name."""
    name = fspath(model)
    if name in preset_names():
        return read_toml(_PRESETS / f"{name}.toml")
    if given := in_memory(name):
        return read_dictionary(given.value, name)
    from jsim.models.hf.reader import read_config  # a preset need not wait for it

    path = local_path(name)
    if path is None:
        if "/" not in name:
            raise InputError(
                f"{unknown('model', name, preset_names())} A Hugging Face name is written OWNER/NAME."
            )
        config = download(name, "config.json", _OR_LOCAL)
        return read_config(config, name, f"{name}/config.json", partial(download_if_there, name))
    if path.is_dir():
        return read_config(_config_in(path), path.resolve().name)
    if path.suffix.lower() == ".json":
        return read_config(path, path.absolute().parent.name if path.name in _CONFIG_NAMES else path.stem)
    return read_toml(path)


def _config_in(folder: Path) -> Path:
    for name in _CONFIG_NAMES:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"the folder {folder} has no config.json.")
