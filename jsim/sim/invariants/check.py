"""Putting one allocator through the suite."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jsim.errors import InputError
from jsim.sim.invariants.case import Case
from jsim.sim.invariants.random_cases import FAMILIES, random_case, unit_for
from jsim.sim.invariants.stepper import VaryingTime
from jsim.sim.invariants.suite import INVARIANTS
from jsim.sim.scheduling_policies import PolicySpec


def check(
    alloc: str, policy: PolicySpec | None, cases: int, seed: int, on_case: Callable[[], None]
) -> dict[str, Any]:
    """The first failure of each invariant, and how many cases were hard enough to show one."""
    unit_bytes, failures = unit_for(alloc), {}
    reached = dict.fromkeys(("served", "preempted", "hit"), 0)
    for number in range(seed, seed + cases):
        family = FAMILIES[number % len(FAMILIES)]
        case = random_case(number, alloc, family, unit_bytes)
        if policy:
            case = replace(case, limits={**case.limits, "policy": policy})
        if starts(case):
            for invariant in (each for each in INVARIANTS if each.__name__ not in failures):
                if failure := _failure(invariant, case):
                    failures[invariant.__name__] = f"seed {number} ({family}): {failure}"
            if not failures:
                record = case.build(VaryingTime(case.groups))[0].run()
                reached["served"] += len(record.refusals) < len(case.rows)
                reached["preempted"] += any(record.preemptions)
                reached["hit"] += any(record.cached_tokens)
        on_case()
    return {
        "alloc": alloc,
        "scheduling_policy": policy and policy.name,
        "passed": not failures and reached["served"] > 0,
        "cases": cases,
        **reached,
        "failures": {each.__name__: failures.get(each.__name__) for each in INVARIANTS},
    }


def starts(case: Case) -> bool:
    """An allocator may refuse a model or a pool at start-up."""
    try:
        case.build(VaryingTime(case.groups))
    except Exception as error:  # any other fault is for the invariants to report
        return not isinstance(error, InputError)
    return True


def _failure(invariant: Callable[[Case], None], case: Case) -> str | None:
    try:
        invariant(case)
    except Exception as error:  # a plug-in's own faults are findings too
        cause = error.__cause__ or error  # SimPy raises a copy
        if isinstance(cause, AssertionError) and cause.args:
            return str(cause)
        frame = traceback.extract_tb(cause.__traceback__ or error.__traceback__)[-1]
        return f"{cause!r} at {frame.filename}, line {frame.lineno}"
    return None
