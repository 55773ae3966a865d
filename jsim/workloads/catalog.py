"""Workloads by name."""

from jsim.errors import unknown
from jsim.workloads import arxivqa, fixed
from jsim.workloads.workload import Workload

WORKLOADS = {"arxivqa": Workload("ministral-8b", arxivqa.make), "fixed": Workload("llama-3.1-8b", fixed.make)}


def find_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise unknown("workload", name, WORKLOADS)
    return WORKLOADS[name]
