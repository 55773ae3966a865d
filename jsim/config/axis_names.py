"""The one name of a sweep's axis, which a user may spell as a flag, as its alias or as a keyword."""

from jsim.config.commands import Options
from jsim.config.schema import options_of

_ALIASES = {option.alias.lstrip("-"): name for name, option in options_of(Options).items() if option.alias}


def column_of(name: str) -> str:
    """`--tp` is `tensor_parallel_size`, and `jenga:hit-margin` is `jenga:hit_margin`."""
    whose, colon, _ = name.strip().rpartition(":")
    return whose + colon + key_of(name)


def key_of(name: str) -> str:
    """The option or the setting, without whose it is."""
    key = name.rpartition(":")[2].strip().lstrip("-").replace("-", "_")
    return _ALIASES.get(key, key)
