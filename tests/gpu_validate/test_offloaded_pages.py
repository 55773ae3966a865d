"""With an offload tier, `jsim gpu check` fails on each kind of faulty copy."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import jsim
from jsim.allocators.registry import AllocatorSpec
from jsim.cache.offload.connector import Connector
from jsim.cache.offload.copies import Copy
from jsim.cli import app
from jsim.gpu_validate.checking import workload
from jsim.gpu_validate.checking.comparison import Comparison
from jsim.gpu_validate.checking.offloading import offloading_case
from jsim.gpu_validate.checking.subject import Subject
from jsim.gpu_validate.memory.host import HostMemory
from jsim.gpu_validate.memory.poison import NAN
from jsim.gpu_validate.memory.pool import Dtypes
from jsim.policies.pages import NO_KEY
from jsim.sim.offloading import Offloader
from jsim.sim.record import Watcher
from tests.gpu_validate.harness import WHERE, kernels

DTYPES = Dtypes(torch.float32, torch.float32, torch.float32)


@cache
def prepared(model):
    subject, spec = Subject(model, WHERE, 1), workload.scaled(AllocatorSpec.parse("jenga"), 1, 0)
    tight = workload.tight_case(subject.rows, subject.groups(DTYPES, 1), spec, workload.BLOCK_SIZE, 1)
    return subject, offloading_case(replace(tight, rows=subject.brief_rows))


@torch.inference_mode()
def error_of(subject, case, *watchers):
    comparison = Comparison(subject, case, kernels("torch"), DTYPES, *watchers)
    comparison.run()
    return comparison.error


def change_loads(monkeypatch, change):
    """The simulator's loads get other parts."""
    begin_load = Connector.begin_load

    def changed(own, request, hit):
        begin_load(own, request, hit)
        own.loads[-1].parts = change(own.loads[-1].parts)

    monkeypatch.setattr(Connector, "begin_load", changed)


def test_chunks_are_loaded_and_so_are_preempted_requests_in_blocks_of_one_page():
    subject, case = prepared("tiny-llama-4")
    tier = replace(case.offloading.tier, block_size=None)
    loads = []

    class Loads(Watcher):
        def copy_began(self, replica, copy, ready_ps):
            if copy.is_load:
                loads.append((copy.request.num_preemptions, {part.group.number for part in copy.parts}))

    case = replace(case, rows=subject.rows, offloading=replace(case.offloading, tier=tier))
    assert error_of(subject, case, Loads()) < 1e-4
    assert any(preemptions for preemptions, _ in loads)
    assert any(groups == {0, 1} for _, groups in loads)


@pytest.mark.parametrize(
    "change",
    [
        lambda parts: [part._replace(ids=np.roll(part.ids, 2)) for part in parts],
        lambda parts: [part._replace(slots=part.slots + 1) for part in parts],
    ],
    ids=["block", "place in the block"],
)
def test_it_fails_when_a_page_comes_from_the_wrong_place(monkeypatch, change):
    subject, case = prepared("tiny-gemma-2")
    change_loads(monkeypatch, change)
    assert error_of(subject, case) > 0.01


@pytest.mark.parametrize("model", ["tiny-gemma-2", "tiny-jamba", "tiny-mllama"])
def test_it_fails_when_a_load_skips_a_window_a_state_or_images(monkeypatch, model):
    subject, case = prepared(model)
    change_loads(monkeypatch, lambda parts: [part for part in parts if part.group.gpu.policy.reads_all])
    assert error_of(subject, case) > 0.01


def test_it_fails_when_a_block_is_loaded_before_its_store_has_ended(monkeypatch):
    subject, case = prepared("tiny-gemma-2")
    slow = replace(case.offloading, store_bytes_per_s=case.offloading.store_bytes_per_s / 20)
    begin, end = Offloader._begin, Connector.end

    def hasty(own, model, copy, ready_ps):
        begin(own, model, copy, ready_ps)
        if not copy.is_load:
            end(model.connector, copy)

    monkeypatch.setattr(Offloader, "_begin", hasty)
    monkeypatch.setattr(Connector, "end", lambda own, copy: copy.is_load and end(own, copy))
    monkeypatch.setattr(Copy, "has_lost_pages", False)  # so that no load waits for a store
    assert error_of(subject, replace(case, offloading=slow)) == np.inf


def test_a_block_that_is_evicted_or_used_again_holds_only_poison(monkeypatch):
    subject, case = prepared("tiny-jamba")
    begin, evicted, reused = HostMemory.begin, [], []

    def watched(own, copy):
        written = set(own._written)
        begin(own, copy)
        for block in () if copy.is_load else written:
            is_poison = bool((own._blocks[block] == NAN).all())
            if own._tier.blocks.keys[block] == NO_KEY:
                evicted.append(is_poison)
            elif block in copy.ids:
                reused.append(is_poison)

    monkeypatch.setattr(HostMemory, "begin", watched)
    assert error_of(subject, case) < 1e-4
    assert set(evicted) == set(reused) == {True}


def test_the_command_fails_when_a_request_runs_before_its_load_has_ended(monkeypatch):
    begin = Offloader._begin

    def hasty(own, model, copy, ready_ps):
        begin(own, model, copy, ready_ps)
        if copy.is_load:
            transfers = model.scheduler.transfers
            type(transfers).end_load(transfers, copy.request)
            transfers.end_load = lambda _: None

    monkeypatch.setattr(Offloader, "_begin", hasty)
    command = f"gpu check --device {WHERE.type} --model tiny-gemma-2 --alloc jenga"
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == 1
    assert "jenga fails on tiny-gemma-2 with an offload tier." in result.stdout


def test_it_says_when_nothing_came_back_from_the_tier(monkeypatch, caplog):
    monkeypatch.setattr(workload, "_DOCUMENTS", {"b": 2})
    monkeypatch.setattr(workload, "_QUESTIONS", ((0, "b", 1, 2),))
    (row,) = jsim.check_gpu(device=WHERE.type, model="tiny-gemma-2", alloc="jenga")
    assert (row["passed"], row["offloading"]["loaded_tokens"]) == (True, 0)
    assert "jenga loaded no page of tiny-gemma-2's sliding or full layers" in caplog.text
