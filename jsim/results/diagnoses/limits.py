"""What kept a server from doing more, and what would lift that."""

from collections.abc import Iterator

from jsim.results.diagnoses.diagnosis import Diagnosis
from jsim.results.diagnoses.settings import Settings
from jsim.results.imbalance import least_even
from jsim.results.limits import waits_for_host

FASTER = "a larger --tp or a faster GPU"

_NEARLY_FULL = 0.75
_FULL_STEP = 2048
"""A step of so many tokens keeps a GPU busy, so that a larger budget computes prompts no faster."""
_SHORT_STEP = 256
"""The least budget that is worth trying."""
_LONG_WAIT = 0.2
"""Of the time. Any burst makes a shorter one."""


def overload(run: Settings) -> Iterator[Diagnosis]:
    """Where one replica gets most requests, it is the router that must change."""
    if run.summary.get("overloaded") and not any(imbalance(run)):
        spare = {
            flag: min(each["limited_by"]["arrivals"] for each in replicas)
            for flag, key in (("--prefill-replicas", "prefill_replicas"), ("--replicas", "replicas"))
            if (replicas := run.summary.get(key))
        }
        flag = min(spare, key=spare.__getitem__, default="--replicas")
        remedy = f"more {flag}" + ", and jsim size to find how many" * (flag == "--replicas")
        yield Diagnosis("overloaded", 1, "the server could not keep up", "", [remedy])


def imbalance(run: Settings) -> Iterator[Diagnosis]:
    if "imbalance" not in run.summary or not (spread := least_even(run.summary)).is_uneven:
        return
    fleet = run.summary["fleet"]
    router = (fleet["prefill"] if spread.side == "prefill replica" else fleet)["router"]
    is_set = router["name"] == "least-loaded" and router["options"]["load"] == "in-flight"
    what = f"the router sent one {spread.side} more requests than the others"
    remedies = [] if is_set else [f"{spread.flag} least-loaded, which spreads them but may lose hits"]
    yield Diagnosis("imbalance", spread.share, what, f"{spread.imbalance:.1f} times an even share", remedies)


def waits(run: Settings) -> Iterator[Diagnosis]:
    return (each for each in all_waits(run) if each.share >= _LONG_WAIT)


def all_waits(run: Settings) -> Iterator[Diagnosis]:
    """The causes of `limited_by` under which requests queue."""
    link = "copies to and from the host" if waits_for_host(run.summary) else "the link between replicas"
    causes = {
        "memory": ("room in the KV pool", Settings.more_room),
        "token_budget": ("other prompts to be computed", _token_budget),
        "sequence_cap": ("a place in the batch", _sequence_cap),
        "transfer": (link, _transfer),
        "front_end": ("the front end, which parses and tokenizes them", _front_end),
        "checkpoint": ("recurrent states to be saved", _checkpoint),
        "scheduling_policy": ("the scheduling policy to start them", _scheduling_policy),
    }
    for cause, (what, remedies) in causes.items():
        share = run.summary["limited_by"].get(cause, 0)
        yield Diagnosis(
            cause, share, f"requests waited for {what}", f"{share:.0%} of the time", [*remedies(run)]
        )


def _token_budget(run: Settings) -> Iterator[str]:
    budget, most = run.config["max_num_batched_tokens"], run.config["long_prefill_token_threshold"]
    if budget < _FULL_STEP:
        yield f"--max-num-batched-tokens {_FULL_STEP}, though longer steps slow the replies under way"
    if 0 < most < min(budget, _FULL_STEP) and run.config["enable_chunked_prefill"]:
        yield "--long-prefill-token-threshold 0, which lets one prompt fill a step"


def _sequence_cap(run: Settings) -> Iterator[str]:
    """vLLM wants a token of the budget for each request, and a block for each one's state."""
    cap, most = run.config["max_num_seqs"], [run.config["max_num_batched_tokens"]]
    if run.block_follows_state:
        most.append(run.summary["allocator"]["num_blocks"])
    in_use = 1 - run.summary["memory"]["free"] - run.summary["memory"]["cached"]
    if in_use > _NEARLY_FULL:  # more would only be preempted
        yield from (f"{each}, and with it a larger --max-num-seqs" for each in run.fp8_cache())
    elif (larger := min(4 * cap, int(cap / max(in_use, 1e-9)), *most)) > cap:
        yield f"--max-num-seqs {larger}"


def _transfer(run: Settings) -> Iterator[str]:
    if not waits_for_host(run.summary):
        yield "a larger --link-bandwidth, that is, a faster network"
    elif run.config["transfer_steps"]:
        return
    else:
        yield "a larger --kv-offloading-bandwidth, that is, a faster link to the host"
    yield from run.fp8_cache()


def _front_end(run: Settings) -> Iterator[str]:
    yield f"--api-server-count {2 * run.config.get('api_server_count', 1)}"


def _checkpoint(run: Settings) -> Iterator[str]:
    interval = run.summary["allocator"].get("checkpoint_interval")
    if interval and isinstance(run.policies.get("checkpoint"), int):
        yield f"{run.alloc_with(checkpoint=4 * interval)}, which saves them less often"


def _scheduling_policy(run: Settings) -> Iterator[str]:
    yield "--scheduling-policy fcfs, which holds none back"


def preemptions(run: Settings) -> Iterator[Diagnosis]:
    summary = run.summary
    if not (count := summary["preemptions"]):
        return
    remedies = list(run.larger_pool())
    has_chunks = run.prompt_tokens > run.config["max_num_batched_tokens"]
    if has_chunks and not run.config["scheduler_reserve_full_isl"]:
        remedies.insert(0, "--scheduler-reserve-full-isl, which starts a request only if its prompt fits")
    if (fitting := max(1, int(summary["mean_decode_batch"]))) < summary["peak_running"]:
        remedies.append(f"--max-num-seqs {fitting}, which starts fewer, though first tokens then wait longer")
    what = "the KV pool ran out, so running requests were preempted: stopped, and later computed again"
    extent = f"{count:,} for {summary['completed']:,} requests"
    share = min(1, count / summary["completed"])
    yield Diagnosis("preemptions", share, what, extent, remedies)


def slow_replies(run: Settings) -> Diagnosis:
    """Why the slowest replies in a hundred missed a target for the time per token."""
    summary = run.summary
    if summary["preemptions"] > summary["completed"] / 100:
        return next(preemptions(run))
    step_s, batch = summary["decode_step_s"], summary["mean_decode_batch"]
    if summary["fleet"]["prefill"] or (step_s and summary["tpot_s"]["p99"] < 2 * step_s):
        extent = f"{batch:,.1f} requests at once on average"
        return Diagnosis("tpot_s", 1, "a step decodes too slowly for the target", extent, [FASTER])
    budget = run.config["max_num_batched_tokens"] // 4
    can_shorten = run.config["enable_chunked_prefill"] and budget >= _SHORT_STEP
    within = f" --max-num-seqs {budget}" * (run.config["max_num_seqs"] > budget)
    remedies = [f"--max-num-batched-tokens {budget}{within}, which shortens those"] * can_shorten
    remedies.append("--prefill-replicas 1, which computes prompts elsewhere")
    return Diagnosis("tpot_s", 1, "replies slow down in the steps that also compute prompts", "", remedies)
