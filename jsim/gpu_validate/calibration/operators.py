"""All the operators' cases, in an order of which any beginning is a fair sample."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from jsim.gpu_validate.calibration import attention, dense, mapping, states
from jsim.gpu_validate.calibration.bench import Case
from jsim.gpu_validate.calibration.sweep import Sweep
from jsim.models.model import Model


def cases(sweep: Sweep, models: Sequence[Model], block_size: int) -> list[Case]:
    """Each table's are shuffled and spread evenly, so a slow drift of the device falls on all alike."""
    tables, luck = defaultdict(list), Random(0)
    for case in (
        *dense.cases(sweep, models),
        *attention.cases(sweep, models, block_size),
        *states.cases(sweep),
        *mapping.cases(),
    ):
        tables[case.table].append(case)
    placed = []
    for own in tables.values():
        luck.shuffle(own)
        placed += [(number / len(own), case) for number, case in enumerate(own)]
    return [case for _, case in sorted(placed, key=lambda pair: pair[0])]
