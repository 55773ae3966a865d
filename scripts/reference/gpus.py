"""The shipped GPU profiles, the terms of a profile, and the tables that `jsim fit` reads."""

from collections.abc import Iterator

from jsim.timing.fitting.tables import TABLES
from jsim.timing.profile import TERMS, DataSheet, Profile
from jsim.timing.profile_file import ROOT, load_profile, shipped_names
from reference.docstrings import blocks, doc_of
from reference.markup import anchor, code, codes, paragraph, table
from reference.settings import fields_table

_BASIS_WORDS = {"unpriced": "not modelled"}


def page() -> Iterator[str]:
    yield "# GPU profiles"
    yield paragraph(
        "A profile holds a GPU's data sheet and the curves that predict its step times. [GPUs](../gpus.md) "
        "shows how to write and fit your own, and `jsim profile NAME` prints one with its errors."
    )
    yield from _shipped([load_profile(name) for name in shipped_names()])
    yield from _terms(load_profile(ROOT))
    yield "## Timing tables"
    yield paragraph(
        "`jsim fit` reads any of these files from a folder. Each also has the column `latency_us`, which is "
        "the time of one call in one layer on one GPU."
    )
    yield table(
        ("file", "numbers", "text", "optional numbers", "what a row times"),
        [
            (code(f"{name}.csv"), codes(each.numbers), codes(each.texts), codes(each.optional), each.meaning)
            for name, each in TABLES.items()
        ],
    )


def _shipped(profiles: list[Profile]) -> Iterator[str]:
    yield "## Shipped profiles"
    yield table(
        ("name", "GiB", "GB/s", "bf16 TFLOPS", "fp8 TFLOPS", "link GB/s", "base", "note"),
        [
            (code(each.name), *(f"{x:,g}" for x in _figures(each.sheet)), _base(each), each.note)
            for each in profiles
        ],
    )
    yield paragraph(
        "These profiles have terms of their own that were fitted to public measurements, or measured by "
        "jsim's GPU harness. A profile takes the terms that it lacks from its base, scaled by the two data "
        "sheets, and those are estimates."
    )
    rows = [
        (code(each.name), _resting_on(each, "fitted"), _resting_on(each, "measured")) for each in profiles
    ]
    yield table(("name", "fitted", "measured"), [row for row in rows if any(row[1:])])


def _figures(sheet: DataSheet) -> tuple[float, ...]:
    return sheet.memory_gib, sheet.memory_gb_per_s, sheet.bf16_tflops, sheet.fp8_tflops, sheet.link_gb_per_s


def _base(profile: Profile) -> str:
    return code(profile.base.name) if profile.base else ""


def _resting_on(profile: Profile, basis: str) -> str:
    return codes(name for name, term in profile.own.items() if term.basis == basis)


def _terms(root: Profile) -> Iterator[str]:
    yield "## Terms"
    yield paragraph(
        "A term is one part of a step's time. In a profile's file it is a table with the coefficients of its "
        "curve, and optionally a `basis`, a `source` and the `error` of its fit."
    )
    rows = []
    for name, kind in TERMS.items():
        curve, basis = kind.curve.__name__, root.term(name).basis
        rows.append((code(name), kind.label, f"[{curve}](#{anchor(curve)})", _BASIS_WORDS.get(basis, basis)))
    yield table(("term", "times", "curve", f"on the `{root.name}`"), rows)
    yield "## Curves"
    yield "A name that ends in `_us` is a time in microseconds, and one that ends in `per_us` is a rate."
    for each in dict.fromkeys(kind.curve for kind in TERMS.values()):
        yield f"### {each.__name__}"
        yield from blocks(doc_of(each))
        yield fields_table(each)
