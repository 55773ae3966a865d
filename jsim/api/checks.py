"""The invariant suite, for a plug-in: `check_allocator`."""

from typing import Any

from jsim.api.calls import keywords_of
from jsim.config.experiments import CheckOptions
from jsim.experiments.progress import progress_bar


@keywords_of(CheckOptions)
def check_allocator(options: CheckOptions) -> dict[str, Any]:
    """Put an allocator and its eviction order through the invariants: what `jsim check --json` prints.

        assert jsim.check_allocator(alloc="my_allocator.py")["passed"]

    Raises:
        InputError: The allocator cannot be loaded, or refuses its options.
    """
    from jsim.sim.invariants.check import check
    from jsim.sim.scheduling_policies import PolicySpec

    policy = PolicySpec.parse(str(options.scheduling_policy)) if options.scheduling_policy else None
    with progress_bar(options.cases, "cases", enabled=options.progress) as advance:
        return check(options.alloc, policy, options.cases, options.seed, advance)
