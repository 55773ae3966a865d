"""The TOML form of a profile. docs/gpus.md explains it.

A file with no `base` is scaled from the H100, with three exceptions. On a link of up to 128 GB/s it takes
the all-reduce of the L40S, and on one of up to 64 its PCIe 4 to the host too. Below 250 TFLOPS it has no
power limit.
"""

from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jsim.config.files import load_toml
from jsim.config.server import GPU_MEMORY_GIB
from jsim.config.validation import AS_WRITTEN, Between, one_of, validated_table
from jsim.errors import InputError, unknown
from jsim.timing.curves.layers import AllReduce, Factor
from jsim.timing.profile import BASES, HOST_LINK, TERMS, DataSheet, Profile, Term

FORMAT_VERSION = 1
ROOT = "h100"
"""The profile that has every term."""

SHIPPED = Path(__file__).with_name("profiles")
# Wide enough for any GPU, and narrow enough to catch a figure in the wrong unit.
SHEET_RANGES = {
    "memory_gib": GPU_MEMORY_GIB,
    "memory_gb_per_s": (10, 1e5),
    "bf16_tflops": (0.01, 1e5),
    "link_gb_per_s": (1, 1e5),
    "fp8_tflops": (0.01, 1e6),
}
_MOST = 1e15
_MAY_BE_ZERO = (
    *("idle_heads", "head_overhead", "tile_overhead", "least_head_dim"),
    *("parallel_tiles", "least_keys", "tile_factor", "head_rows"),
)
# GPUs on PCIe share the bus, and all-reduce far more slowly than their link's rate suggests.
_ON_PCIE, _PCIE_GB_PER_S = "l40s", 128
_PCIE_4_GB_PER_S = 64
_LIMITED_TFLOPS = 250  # serving runs show a power limit on an A100, which has 312, and none on an RTX 4090


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_profile(name: str) -> Profile:
    """A shipped profile by its name, or a file."""
    shipped, path = shipped_names(), Path(name).expanduser()
    if name.lower() in shipped:
        path = SHIPPED / f"{name.lower()}.toml"
    elif not (path.suffix.lower() == ".toml" or path.exists()):
        cause = unknown("GPU", name, shipped, _named_within(name))
        raise InputError(f"{cause} For another, give a profile's .toml file.")
    return _profile(load_toml(path, FORMAT_VERSION), path)


def _named_within(text: str) -> str | None:
    """H100-80GB is an h100, although it is spelt more like a100-40gb."""
    joined = "".join(filter(str.isalnum, text.lower()))
    names = (name for name in shipped_names() if all(part in joined for part in name.split("-")))
    return max(names, key=len, default=None)


def _number(least: float, most: float) -> Any:
    return Annotated[float, Between(least, most), AS_WRITTEN]


_Figure = Annotated[float, Between(0, _MOST), AS_WRITTEN]
_Points = Annotated[list[_Figure], Field(min_length=1)]
_FILE_FIELDS = {
    **dict.fromkeys(("name", "note", "device"), str),
    "base": Annotated[str, one_of("GPU", shipped_names())],
    **{key: _number(*limits) for key, limits in SHEET_RANGES.items()},
    **dict.fromkeys(TERMS, dict),
}
_TERM_FIELDS = {"basis": Annotated[str, one_of("basis", BASES)], "source": str, "error": dict}
_ERROR_FIELDS = dict.fromkeys(("rows", "shapes", "median", "p90"), _Figure)


def _profile(values: dict[str, Any], path: Path) -> Profile:
    # A file that names its base may leave out what it shares with it. Any other is a GPU of its own.
    required = () if "base" in values else [key for key in SHEET_RANGES if key != "fp8_tflops"]
    file = validated_table(_FILE_FIELDS, required, values, str(path))
    base = None if path == SHIPPED / f"{ROOT}.toml" else load_profile(file.get("base", ROOT))
    figures = asdict(base.sheet) if base and "base" in file else {}
    if "bf16_tflops" in file:
        speed_up = figures["fp8_tflops"] / figures["bf16_tflops"] if figures else 2
        figures["fp8_tflops"] = speed_up * file["bf16_tflops"]
    sheet = DataSheet(**figures | {key: file[key] for key in SHEET_RANGES if key in file})
    own = {name: _term(TERMS[name].curve, file[name], f"{path}, {name}") for name in TERMS if name in file}
    if "base" not in file and sheet.link_gb_per_s <= _PCIE_GB_PER_S:
        like = Profile("", sheet, {}, load_profile(_ON_PCIE))
        own = {name: like.term(name) for name in TERMS if TERMS[name].curve is AllReduce} | own
        if sheet.link_gb_per_s <= _PCIE_4_GB_PER_S:
            own = {name: like.term(name) for name in HOST_LINK} | own
    if "base" not in file and sheet.bf16_tflops < _LIMITED_TFLOPS:
        own.setdefault(
            "power_limit", Term(Factor(1.0), "estimated", "So little arithmetic is taken to need no limit.")
        )
    name, note, device = file.get("name", path.stem), file.get("note", ""), file.get("device", "")
    return Profile(name, sheet, own, base, note, device, is_shipped=path.parent == SHIPPED)


def _term(curve: type, values: dict[str, Any], where: str) -> Term:
    hints = {
        each.name: _number(*_range(each.name)) if each.type is float else _Points for each in fields(curve)
    }
    required = [each.name for each in fields(curve) if each.default is MISSING]
    table = validated_table(hints | _TERM_FIELDS, required, values, where)
    lists = [value for value in table.values() if isinstance(value, list)]
    if lists and (len(set(map(len, lists))) > 1 or lists[0] != sorted(set(lists[0]))):
        raise InputError(f"{where}: the lists must be equally long, and the first in rising order.")
    error = {key: value for key, value in table.get("error", {}).items() if key in _ERROR_FIELDS}
    error = validated_table(
        _ERROR_FIELDS, _ERROR_FIELDS if "error" in table else (), error, f"{where}, error"
    )
    coefficients = {key: table[key] for key in hints if key in table}
    return Term(curve(**coefficients), table.get("basis", "estimated"), table.get("source", ""), error)


def _range(coefficient: str) -> tuple[float, float]:
    if coefficient in ("sharpness", "evenness"):
        return 0.1, 20
    if coefficient == "gb_per_s":
        return 1e-3, 1e5
    if coefficient.endswith("_us") and not coefficient.endswith("per_us"):
        return 0, 1e9
    return 0 if coefficient in _MAY_BE_ZERO else 1e-3, _MOST


def to_toml(profile: Profile) -> str:
    import tomli_w

    values: dict[str, Any] = {"format_version": FORMAT_VERSION, "name": profile.name}
    values |= {"base": profile.base.name} if profile.base else {}
    values |= {key: text for key, text in (("note", profile.note), ("device", profile.device)) if text}
    values |= asdict(profile.sheet)
    tables = []
    for name, term in ((name, profile.own[name]) for name in TERMS if name in profile.own):
        table = tomli_w.dumps({name: {"basis": term.basis, "source": term.source, **asdict(term.curve)}})
        error = ", ".join(f"{key} = {value:g}" for key, value in term.error.items())
        tables.append(table + (f"error = {{ {error} }}\n" if error else ""))
    return "\n".join([tomli_w.dumps(values), *tables])
