"""Configs of a few narrow layers, which `transformers` and jsim both read."""

from pathlib import Path

from jsim.errors import unknown

CHECKED = ("tiny-gemma-2", "tiny-jamba", "tiny-mllama")


def names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.json"))


def resolve(model: str) -> str:
    """A tiny model's file. Any other name stays as it is."""
    if model in names():
        return str(Path(__file__).with_name(f"{model}.json"))
    if model.startswith("tiny") and Path(model).name == model and not Path(model).exists():
        raise unknown("tiny model", model, names())
    return model
