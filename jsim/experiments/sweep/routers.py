"""Routers as what a sweep varies: several of them, or a setting of one, such as `prefix:index`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jsim.allocators.plugins import split_settings
from jsim.config.experiments import SweepOptions
from jsim.config.settings import only_setting, write_value
from jsim.errors import InputError, unknown
from jsim.experiments.compare import router_named
from jsim.experiments.sweep.axes import Axis, axis_of, given_and_varied, named_values, require_values
from jsim.results.contenders import ROUTER
from jsim.results.paths import DEFAULT
from jsim.sim.routers.registry import ROUTERS, RouterSpec

ROUTER_OPTIONS = (ROUTER, "decode_router")
_SETTING = re.compile(r"\w+\s*=")


def with_router_axis(options: SweepOptions) -> SweepOptions:
    """A repeated `--router` becomes an axis. One that is the `--baseline` comes first on it."""
    vary, changes = named_values(options.vary), dict[str, Any]()
    if isinstance(options.router, list):
        if ROUTER in vary:
            raise given_and_varied("--router")
        vary[ROUTER], changes[ROUTER] = options.router, SweepOptions.model_fields[ROUTER].default
    vary |= {name: _rejoined(vary[name]) for name in ROUTER_OPTIONS if name in vary}
    if first := router_named(options.baseline, [each for each in vary.get(ROUTER, ()) if type(each) is str]):
        vary[ROUTER], changes["baseline"] = sorted(vary[ROUTER], key=lambda each: each != first), None
    return options.model_copy(update=changes | {"vary": vary})


def _rejoined(values: Sequence[Any]) -> list[Any]:
    """In `prefix:index=precise,kv_weight=0,random`, a comma before a setting does not end the router."""
    routers: list[Any] = []
    for value in values:
        follows = routers and all(type(each) is str for each in (routers[-1], value))
        if follows and _SETTING.match(value) and split_settings(routers[-1])[1]:
            routers[-1] += f",{value}"
        else:
            routers.append(value)
    return routers


def setting_axes(fixed: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]) -> dict[str, Axis]:
    """Those of the axes that are named `ROUTER:SETTING`, with each value checked."""
    texts = [str(each) for name in ROUTER_OPTIONS for each in vary.get(name, [fixed[name]])]
    axes = {}
    for name, given in vary.items():
        whose, _, key = name.rpartition(":")
        if own := [text for text in texts if split_settings(text)[0] == whose]:
            axes[name] = _axis(name, own, given)
        elif whose in ROUTERS.built_in:
            raise InputError(f"--vary {name}: {key} is a setting of {whose}. Give --router {whose} too.")
    return axes


def _axis(name: str, routers: Sequence[str], given: Sequence[Any]) -> Axis:
    whose, _, key = name.rpartition(":")
    if key not in (known := RouterSpec.parse(whose).options):
        raise unknown(f"{whose} option", key, known)
    require_values(name, given)
    for text in routers:
        if only_setting(split_settings(text)[1], key):
            raise InputError(f"{key} of {text} is set in two places. Set it or vary it, once.")
    values = [
        None if each in (None, DEFAULT) else RouterSpec.parse(with_setting(whose, name, each)).options[key]
        for each in given
    ]
    return axis_of(name, values)


def with_setting(router: str, axis: str, value: Any) -> str:
    """Another router stays as it is."""
    (name, settings), (whose, _, key) = split_settings(router), axis.rpartition(":")
    if name != whose or value is None:
        return router
    return f"{name}:{settings}{',' * bool(settings)}{key}={write_value(value)}"
