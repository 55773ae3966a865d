"""Giving names to the objects among a call's keywords, so that all further code sees only text."""

import os
import re
import sys
from collections.abc import Mapping, ValuesView
from itertools import count
from typing import Any

from jsim.config.axis_names import key_of
from jsim.config.in_memory import InMemory
from jsim.config.schema import PLUGIN_OPTIONS
from jsim.errors import InputError

_MODELS = ("model", "served_model")


class Namer:
    def __init__(self) -> None:
        self.objects: dict[str, InMemory] = {}
        """Those that it has named."""

    def keywords(self, given: Mapping[Any, Any]) -> dict[Any, Any]:
        """Also of a sweep's axes, and of its cases."""
        return {key: self._value(str(key), value) for key, value in given.items()}

    def _value(self, key: str, value: Any) -> Any:
        option = key_of(key)
        if option in ("vary", "case") and isinstance(value, Mapping):
            return self.keywords(value)
        if option in ("case", "trace", *_MODELS, *PLUGIN_OPTIONS) and _is_several(value):
            return [self._value(key, each) for each in value]
        if option in PLUGIN_OPTIONS:
            return self.plugin(value, option)
        return self._trace(value) if option == "trace" else self._model(value) if option in _MODELS else value

    def _trace(self, value: object) -> object:
        # Whoever has a DataFrame has imported pandas, and other callers need not wait for it.
        if not ((pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame)):
            return value
        from jsim.traces.frames import frame_digest

        return self._data(InMemory(value, frame_digest(value)), value.attrs.get("name") or "DataFrame")

    def _model(self, value: object) -> object:
        if not isinstance(value, Mapping):
            return value
        from jsim.models.dictionaries import as_file, name_in

        return self._data(model := as_file(value), name_in(model.value))

    def _data(self, data: InMemory, title: object) -> str:
        self.objects[name := data.name(str(title))] = data
        return name

    def plugin(self, value: Any, option: str = "alloc") -> Any:
        """As it would be typed: `(Mine, {"first": 0.4})` is `Mine:first=0.4`."""
        if isinstance(value, type):
            return self._class(value, option)
        if isinstance(value, Mapping):
            raise InputError(
                f"options go in a pair with a name or a class, in round brackets: (Mine, {value})."
            )
        if not _has_options(value):
            return value
        from jsim.allocators.plugins import split_settings
        from jsim.config.settings import write_value

        head = self.plugin(value[0], option)
        if not isinstance(head, str | os.PathLike):
            raise InputError(f"options go with a name or a class, not with {head!r}.")
        name, typed = split_settings(os.fspath(head))
        if nested := [key for key, each in value[1].items() if _has_options(each)]:
            raise InputError(f"give the options of {name}'s {nested[0]} beside it, in the same dictionary.")
        texts = {key: write_value(self.plugin(each, key)) for key, each in value[1].items()}
        if split := [key for key, text in texts.items() if "," in text and key != "label"]:
            raise InputError(f"{name}:{split[0]} must be a number, a word or a class, with no comma in it.")
        settings = ",".join(filter(None, [typed, *(f"{key}={text}" for key, text in texts.items())]))
        return f"{name}:{settings}" if settings else name

    def _class(self, plugin: type, option: str) -> str:
        """By its own name, with a number if another has that."""
        from jsim.allocators.registry import ALLOCATORS, EVICTION_ORDERS
        from jsim.config.digests import class_digest
        from jsim.sim.routers.registry import ROUTERS
        from jsim.sim.scheduling_policies import SCHEDULING_POLICIES

        others = {"evict": EVICTION_ORDERS, "scheduling_policy": SCHEDULING_POLICIES, "router": ROUTERS}
        others["kv_offloading_policy"] = EVICTION_ORDERS
        catalog: Any = others.get(option.removeprefix("decode_"), ALLOCATORS)
        taken = {
            *catalog.built_in,
            *(name for name, each in self.objects.items() if each.value is not plugin),
        }
        own = re.sub(r"\W", "_", plugin.__name__)
        name = next(each for n in count(1) if (each := f"{own}-{n}" if n > 1 else own) not in taken)
        self.objects[name] = InMemory(plugin, class_digest(plugin))
        return name


def _has_options(value: object) -> bool:
    """`(Mine, {...})`, and not two models."""
    return isinstance(value, tuple) and [isinstance(each, Mapping) for each in value] == [False, True]


def _is_several(value: object) -> bool:
    return isinstance(value, list | tuple | ValuesView) and not _has_options(value)
