"""What a config's model_type implies: the value of each field that the config omits.

That is the default of transformers' class for the type, or what the class derives from other fields. A null
is no omission: Mistral without `sliding_window` has a window of 4,096 tokens, and with a null it has none. A
type that transformers does not know has no defaults, so its config must state its sizes and its KV heads.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from jsim.models.hf.config import Config
from jsim.models.hf.derived import DERIVED
from jsim.models.hf.layers import count_layers

DEFAULTS_FILE = Path(__file__).with_name("defaults.json")
_FACTS_FILE = Path(__file__).with_name("families.toml")


@dataclass(frozen=True)
class Pattern:
    """A list with an entry for each layer, however many there are.

    first = [a], repeat = [b, c], last = [d]:   a b c b c b d
    """

    repeat: list[str]
    first: list[str] = field(default_factory=list)
    last: list[str] = field(default_factory=list)
    backwards: bool = False
    """Whether the list is laid out from the last layer to the first."""

    def entries(self, count: int) -> list[str]:
        start = [*self.first, *islice(cycle(self.repeat), count)]
        entries = start[: count - len(self.last)] + self.last
        return entries[::-1] if self.backwards else entries


@dataclass(frozen=True)
class Nested:
    """How a family's class reads a config within its own, such as its text_config."""

    model_type: str
    fixed: bool = False
    """Whether the nested config's own model_type is passed over."""
    optional: bool = False
    """Whether the model lacks the part if the nested config is absent."""
    if_absent: dict[str, Any] = field(default_factory=dict)
    """The fields that stand in for an absent one."""
    if_omitted: dict[str, Any] = field(default_factory=dict)
    """Defaults that overrule those of its own family."""


@dataclass(frozen=True)
class Family:
    """An entry of defaults.json, with that of families.toml as `facts`."""

    model_type: str | None
    defaults: dict[str, Any] | None = None
    """None if transformers does not know the family."""
    aliases: dict[str, str] = field(default_factory=dict)
    """From a field's other name to the one that it has in `defaults`."""
    ignores: list[str] = field(default_factory=list)
    """Fields that place window layers in other families, and do nothing in this one."""
    lists: dict[str, Any] = field(default_factory=dict)
    """What the class puts for a list that is omitted or null: a list, or the fields of a `Pattern`."""
    unless: dict[str, list[str]] = field(default_factory=dict)
    """For one of `lists`, the fields from which it is made instead if any of them is not at its default."""
    nested: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By part, the fields of a `Nested`."""
    facts: dict[str, Any] = field(default_factory=dict)

    def part(self, name: str) -> Nested | None:
        return Nested(**self.nested[name]) if name in self.nested else None

    def config(self, values: Mapping[str, Any], where: str) -> Config:
        """The config with these values, and the family's defaults for the rest."""
        own = {name: value for name, value in values.items() if name not in self.ignores}
        own = self.facts | own | {"model_type": self.model_type}
        if self.defaults is None:
            return Config(own, where)
        own = {name: own[alias] for alias, name in self.aliases.items() if alias in own} | own
        derived = self._derived(Config(own, where, self.defaults))
        own = {name: value for name, value in own.items() if value is not None or name not in derived}
        return Config(own, where, self.defaults | derived)

    def _derived(self, config: Config) -> dict[str, Any]:
        """The defaults that follow from other fields."""
        lists = {
            name: rule if isinstance(rule, list) else Pattern(**rule).entries(count_layers(config))
            for name, rule in self.lists.items()
            if not any(map(config.departs_from_default, self.unless.get(name, ())))
        }
        return lists | (DERIVED[self.model_type](config) if self.model_type in DERIVED else {})


def find_family(model_type: str | None) -> Family:
    """Whatever the case and the separators: `Gemma-2` is `gemma2`."""
    known, facts = _tables()
    if model_type is None:
        return Family(None)
    wanted = folded(model_type)
    name = next((each for each in (*known, *facts) if folded(each) == wanted), model_type)
    name = facts.get(name, {}).get("same_as", name)
    return Family(name, **known.get(name, {}), facts=facts.get(name, {}))


def folded(model_type: str) -> str:
    return re.sub(r"[\W_]", "", model_type.casefold())


@cache
def _tables() -> tuple[dict[str, Any], dict[str, Any]]:
    return json.loads(DEFAULTS_FILE.read_bytes())["families"], tomllib.loads(_FACTS_FILE.read_text("utf-8"))
