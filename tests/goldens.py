"""Replaying a record of vLLM's own scheduler. tests/data/vllm/README.md describes the files."""

import json
from collections import Counter, defaultdict

import numpy as np

from jsim.allocators.base import USAGE
from jsim.cache.offload.registry import TierPolicySpec
from jsim.cache.offload.tier import TierConfig
from jsim.config.releases import release_of
from jsim.models.model import Kind, LayerGroup
from jsim.sim.invariants.case import Case, Row
from jsim.sim.invariants.stepper import Stepper
from jsim.sim.offloading import Offloading
from jsim.sim.record import Watcher
from jsim.sim.scheduling_policies import SCHEDULING_POLICIES
from jsim.timing.predictors import FixedTime
from jsim.units import PS_PER_S
from tests import DATA

FOLDER = DATA / "vllm"
GOLDENS = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("[0-9]*.json"))]


def allocators_for(golden):
    """With full layers alone, the hybrid manager makes no difference."""
    config = golden["config"]
    retention = "all" if config["retention_interval"] is None else config["retention_interval"]
    paged = ["paged"] * (not config["hybrid_manager"] or set(config["layers"]) == {"F"})
    return paged + [f"vllm:retention={retention}"] * config["hybrid_manager"]


def offloading_of(config):
    if not config.get("offload_bytes"):
        return None
    tier = TierConfig(
        size_bytes=config["offload_bytes"],
        block_size=config["offload_block_size"],
        policy=TierPolicySpec.parse(config["offload_policy"]),
        prompt_only=config["offload_prompt_only"],
    )
    return Offloading(
        tier=tier, load_bytes_per_s=1, store_bytes_per_s=1, transfer_steps=config["transfer_steps"]
    )


def to_case(golden, alloc):
    config, layout = golden["config"], golden["expected"]["layout"]
    groups = []
    for letter, count in Counter(config["layers"]).items():
        layer = config["layer_types"][letter]
        groups.append(
            LayerGroup(**layer | {"kind": Kind(layer["kind"].replace("mamba", "state"))}, layers=count)
        )
    same = "max_model_len max_num_seqs max_num_batched_tokens long_prefill_token_threshold watermark"
    limits = {name: config[name] for name in (*same.split(), "reserve_full_isl")}
    limits["release"] = release_of("vllm:0.35.0")
    limits["policy"] = SCHEDULING_POLICIES.find(config.get("scheduling_policy", "fcfs"))
    limits["max_concurrent_batches"] = 2 if config.get("async_scheduling") else 1
    return Case(
        rows=[
            Row(
                each["arrival_step"],
                each["input_length"],
                each["output_length"],
                tuple(each["hash_ids"]),
                priority=each.get("priority", 0),
            )
            for each in golden["requests"]
        ],
        groups=tuple(groups),
        pool_bytes=layout["num_blocks"] * layout["bytes_per_block"],
        alloc=alloc,
        block_size=config["block_size"],
        trace_block_size=config["trace_block_size"],
        prefix_caching=config["prefix_caching"],
        offloading=offloading_of(config),
        limits=limits | {"enable_chunked_prefill": config["chunked_prefill"]},
    )


class Recorder(Stepper):
    """Takes a second a step, and notes each in the golden's terms."""

    def __init__(self, case):
        super().__init__(case)
        self.steps = []
        self._decided = {"admitted": [], "preempted": []}
        schedule, update = self.scheduler.schedule, self.scheduler.update
        self.scheduler.schedule = lambda: self._note_decisions(set(self.scheduler.running), schedule())
        self.scheduler.update = lambda step: (update(step), self._note_end())

    def _blocks(self, *states):
        usage = dict(zip(USAGE, self.allocator.usage(), strict=True))
        return sum(usage[state] for state in states) // self.allocator.layout[0].page_bytes

    def _note_decisions(self, running, step):
        self._decided["admitted"] += [
            [each.id, start] for each, start, _ in step.chunks if each not in running
        ]
        self._decided["preempted"] += [request.id for request in step.preempted]
        return step

    def execute(self, step):
        return PS_PER_S

    def ran(self, span):
        batch = [[request.id, end - start] for request, start, end in span.step.chunks]
        free = [self._blocks("free", "cached")]
        self.steps.append({"batch": batch, **self._decided, "finished": [], "free": free})
        self._decided = {"admitted": [], "preempted": []}

    def left(self, request, now_ps, *, is_reported):
        self.steps[-1]["finished"].append(request.id)

    def _note_end(self):
        self.steps[-1]["free"].append(self._blocks("free", "cached"))
        self.steps[-1]["evictable"] = self._blocks("cached")


class CopyRecorder(Watcher):
    """Notes the copies that each step begins, idle steps too, and the blocks that the tier then holds."""

    def __init__(self, case):
        self.cluster, _ = case.build(FixedTime(1), self)
        self._first_step = min(row.arrival_s for row in case.rows)
        self.loads, self.stores, self.held = defaultdict(list), defaultdict(list), {}
        connector = self.cluster.engines[0].models[0].connector
        self.blocks, begin_load = connector.tier.blocks, connector.begin_load
        connector.begin_load = lambda request, hit: (self._note_load(request, hit), begin_load(request, hit))

    @property
    def _step(self):
        return self._first_step + self.cluster.clock.now // PS_PER_S

    def _note_load(self, request, hit):
        self.loads[self._step].append([request.id, hit.with_tier - hit.tokens])

    def copy_began(self, replica, copy, ready_ps):
        if not copy.is_load:
            self.stores[self._step].append([copy.request.id, len(copy.ids)])
            self.held[self._step] = np.count_nonzero(self.blocks.keys)

    def check(self, expected):
        """A finished request's store begins before the step and the others after it, so they are sorted."""
        assert len(self.blocks.keys) == expected["layout"]["offload_chunks"]
        held = 0
        for number, step in enumerate(expected["steps"]):
            held = self.held.get(number, held)
            got = self.loads[number], sorted(self.stores[number]), held
            wanted = step.get("loads", []), sorted(step.get("stores", [])), step["cpu_chunks"]
            assert got == wanted, f"step {number}"


def expected_steps(golden):
    steps, batch = [], []
    for step in golden["expected"]["steps"]:
        batch = step.get("batch", batch)
        if batch:
            events = {name: step.get(name, []) for name in ("admitted", "preempted", "finished")}
            steps.append({"batch": batch, **events, "free": step["free"], "evictable": step["evictable"]})
    return steps


def check_steps(golden, alloc):
    recorder = Recorder(to_case(golden, alloc))
    recorder.run()
    for number, (got, expected) in enumerate(zip(recorder.steps, expected_steps(golden), strict=True)):
        assert got == expected, f"busy step {number}"


def check_requests(golden, alloc):
    case = to_case(golden, alloc)
    if case.offloading:
        record = (copies := CopyRecorder(case)).cluster.run()
        copies.check(golden["expected"])
    else:
        record = case.build(FixedTime(1))[0].run()
    cached_tokens, loaded_tokens = record.cached_tokens, record.loaded_tokens
    for n, (request, expected) in enumerate(
        zip(golden["requests"], golden["expected"]["requests"], strict=True)
    ):
        start = request["arrival_step"] - 1
        assert cached_tokens[n] == expected["cached_tokens"]
        if case.offloading:  # vLLM also counts a last token that it loads and then computes again
            assert loaded_tokens[n] == expected["cached_tokens"] - expected["gpu_hit_tokens"]
            assert expected["loaded_tokens"] - loaded_tokens[n] in (0, 1)
        assert record.ttft_s[n] == expected["first_token_step"] - start
        assert record.e2e_s[n] == expected["finish_step"] - start
        assert record.preemptions[n] == expected["preemptions"]


def check_layout(golden, alloc):
    expected = {key: value for key, value in golden["expected"]["layout"].items() if key != "offload_chunks"}
    groups = [
        group | {"kind": group["kind"].replace("mamba", "state"), "layers": len(group["layers"])}
        for group in expected["groups"]
    ]
    assert to_case(golden, alloc).build(FixedTime(1))[1].allocator.report([]) == expected | {"groups": groups}
