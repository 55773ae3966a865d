"""vLLM's flags by name: what each takes, and what it means to jsim. The names are in flags.toml."""

import tomllib
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from jsim.errors import InputError

Class = Literal["options", "worked_out", "kernels", "memory", "refused", "passed_over"]

_CLASSES: tuple[Class, ...] = get_args(Class)
_TABLE = tomllib.loads(Path(__file__).with_name("flags.toml").read_text(encoding="utf-8"))


class Flag(NamedTuple):
    name: str
    kind: Class
    takes: str
    """The key that lists it: `switches`, `values` or `lists`."""

    def __str__(self) -> str:
        return self.name if self.name in VARIABLES else f"--{self.name}"

    @property
    def is_switch(self) -> bool:
        return self.takes == "switches"

    @property
    def harmless(self) -> list[object]:
        return list(_TABLE["harmless"].get(self.name, [False] * self.is_switch))


VARIABLES = {name: Flag(name, kind, "values") for name, kind in _TABLE["variables"].items()}
FLAGS = VARIABLES | {
    name: Flag(name, kind, takes)
    for kind in _CLASSES
    for takes, names in _TABLE[kind].items()
    for name in names.split()
}


def full_name(typed: str) -> tuple[str, bool]:
    """Of a flag without its dashes, and whether it is the --no- form. An unknown one keeps its name."""
    name = typed.replace("_", "-")
    name = _TABLE["aliases"].get(name, name)
    negated = name.startswith("no-")
    stem = name.removeprefix("no-")
    begun = sorted(
        each for each, flag in FLAGS.items() if each.startswith(stem) and (flag.is_switch or not negated)
    )
    if not begun or len(stem) < 2:
        return name, False
    if not all(each.startswith(begun[0]) for each in begun) and stem not in begun:
        if all(FLAGS[each].kind == "passed_over" for each in begun):
            return begun[0], negated
        raise InputError(f"--{typed} could be --{begun[0]} or --{begun[-1]}. Write it in full.")
    return begun[0], negated
