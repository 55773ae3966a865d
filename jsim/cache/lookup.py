"""Finding the longest prefix that every page group can resume from."""

from collections.abc import Sequence
from typing import NamedTuple

from jsim.cache.group import Group
from jsim.cache.index import ABSENT
from jsim.policies.pages import NO_PAGES, Pages, as_pages
from jsim.policies.state import CopiedState
from jsim.request import NONE_LOST, LostHits, Request


class Hit(NamedTuple):
    """A prefix that every layer group can resume from. Good until the cache next changes."""

    tokens: int
    pages: Sequence[Pages]
    """For each page group, the pages that the request starts with: those needed to resume, at the least."""
    idle: Sequence[Pages]
    """Those among them that no running request holds."""
    junction: int = 0
    """A longer prefix that is known to be shared."""
    with_tier: int = 0
    """A longer prefix that it can resume from, once the rest is loaded from the offload tier."""


class _States:
    """A state group's answers for one request."""

    def __init__(self, group: Group, request: Request) -> None:
        self._points, self._request = group.points, request
        self._policy, self._page = group.policy, 0

    def longest(self, most: int) -> int:
        length, self._page = self._points.longest(self._request, most)
        return length

    def pages(self, hit: int) -> Pages:
        """For the last answer of `longest`; then those just before it that a request holds, if cached."""
        pages, policy = [self._page], self._policy
        if isinstance(policy, CopiedState):
            least = max(1, hit - (policy.copying.held - 1) * policy.retention.every)
            while len(pages) < policy.copying.held:
                hit, page = self._points.longest(self._request, hit - 1, least)
                if not hit:
                    break
                pages.append(page)
        return as_pages(*pages)


class _Tokens:
    """Any other group's. It is asked about ever shorter prefixes."""

    def __init__(self, group: Group, request: Request) -> None:
        self._group, self._request, self._policy = group, request, group.policy.of(request)
        self._found: Pages | None = None
        self._tail = 0

    def longest(self, most: int) -> int:
        group, size = self._group, self._group.block_size
        if self._found is None:
            self._found = group.index.find(self._request, most // size, up_to_gap=self._policy.reads_all)
        found = self._found[: most // size]
        whole = size * (
            len(found) if self._policy.reads_all else self._policy.longest_hit(found != ABSENT, size)
        )
        if not group.keeps_tails:
            return whole
        length, self._tail = group.points.longest(self._request, min(most, whole + size - 1), whole + 1)
        return length or whole

    def pages(self, hit: int) -> Pages:
        assert self._found is not None
        slots = self._policy.resume_slots(hit, self._group.block_size)
        pages = self._found[slots.start : slots.stop]
        if hit % self._group.block_size:
            return as_pages(*pages[: len(slots) - 1].tolist(), self._tail)
        return pages


class History:
    """Which prefixes have ever been computed, whether or not they are still cached."""

    def __init__(self) -> None:
        self.cluster: History | None = None
        """That of all replicas together. It only explains lost hits."""
        self._reached: dict[int, int] = {}

    def note(self, request: Request, upto: int) -> None:
        if self.cluster:
            self.cluster.note(request, upto)
        reached = self._reached
        for segment, end in request.segments:
            if (length := min(end, upto)) > reached.get(segment, 0):
                reached[segment] = length
            if end >= upto:
                return

    def longest(self, request: Request) -> int:
        """The request's hit in a cache that never lost anything."""
        longest = 0
        for segment, end in request.segments:
            longest = max(longest, min(end, self._reached.get(segment, 0)))
            if longest < end:
                break
        return min(longest, request.num_tokens - 1)


class Lookup:
    def __init__(self, groups: Sequence[Group], alignment: int) -> None:
        self.miss = Hit(0, [NO_PAGES] * len(groups), [NO_PAGES] * len(groups))
        self.history = History()
        self._groups = groups
        self._alignment = alignment
        # Those that keep everything are asked first: their answer is how much is known to be shared.
        self._reusable = sorted((g for g in groups if g.prefix_caching), key=lambda g: not g.policy.keeps_all)
        self._num_leading = sum(group.policy is self._reusable[0].policy for group in self._reusable)
        self._leaders_tell = any(group.policy.keeps_all for group in self._reusable)
        self._all_restart = all(group.policy.restarts for group in self._reusable)
        self._saves_at_branches = any(group.policy.retention.request_end for group in self._reusable)

    def find(self, request: Request) -> Hit:
        """The longest hit, which leaves at least one token to compute."""
        if not (self._reusable and (request.segments or request.num_preemptions or self._all_restart)):
            return self.miss
        askers = {g: (_States if g.policy.in_place else _Tokens)(g, request) for g in self._reusable}
        everyone = list(askers.values())
        tokens = shared = self._agree(request, everyone[: self._num_leading], request.num_tokens - 1)
        if self._num_leading < len(everyone):
            tokens = self._agree(request, everyone, shared, agreed=self._num_leading)
        if self._saves_at_branches and not self._leaders_tell:
            shared = self.history.longest(request)
        junction = shared if shared > tokens else 0
        if not tokens:
            return self.miss._replace(junction=junction) if junction else self.miss
        pages = [askers[group].pages(tokens) if group in askers else NO_PAGES for group in self._groups]
        idle = [group.holders.unreferenced(pages[n]) for n, group in enumerate(self._groups)]
        return Hit(tokens, pages, idle, junction)

    def with_load(self, request: Request, hit: Hit, tokens: int) -> Hit:
        """The hit of a request that loads all that it lacks for resuming after so many tokens.

        Its `pages` are only those that need no loading, and the rest follow them:

            full attention   # # # # . . . .      # of its own hit   . to be loaded
            a window               # . . . .
            a state                        .
        """
        pages = []
        for group, own in zip(self._groups, hit.pages, strict=True):
            policy, size = group.policy.of(request), group.block_size
            had, wanted = policy.resume_slots(hit.tokens, size), policy.first_slots(request, tokens, size)
            whole = NO_PAGES if policy.in_place else own[: max(0, hit.tokens // size - had.start)]
            pages.append(whole[max(0, wanted.start - had.start) :])
        idle = [group.holders.unreferenced(some) for group, some in zip(self._groups, pages, strict=True)]
        return Hit(tokens, pages, idle, 0 if request.do_remote_prefill else hit.junction)

    def _agree(self, request: Request, askers: list[_States | _Tokens], tokens: int, agreed: int = 0) -> int:
        """A group that can resume from a prefix may not be able to from a shorter one, so this goes round
        until every group in turn has accepted the same length. The first `agreed` have already."""
        turn = agreed
        tokens -= tokens % self._alignment
        while tokens and agreed < len(askers):
            answer = askers[turn].longest(tokens)
            longest = _outside_images(request, answer - answer % self._alignment)
            agreed = agreed + 1 if longest == tokens else int(longest == answer)
            tokens, turn = longest, (turn + 1) % len(askers)
        return tokens

    def losses(self, request: Request, hit: Hit) -> LostHits:
        """Why the hit that `find` has just given is shorter than what was once computed."""
        here = max(hit.tokens, self.history.longest(request))
        lost = self._losses_here(request, hit, here)
        if not self.history.cluster:
            return lost
        anywhere = max(here, self.history.cluster.longest(request))
        return lost._replace(other_replica=request.tokens_before(anywhere) - request.tokens_before(here))

    def _losses_here(self, request: Request, hit: Hit, ever: int) -> LostHits:
        if ever == hit.tokens:
            return NONE_LOST
        if not self._reusable:
            return LostHits(no_prefix_cache=request.tokens_before(ever) - request.tokens_before(hit.tokens))
        leader = self._reusable[0]
        step = max(self._alignment, 1 if leader.policy.in_place else leader.block_size)
        aligned = max(hit.tokens, _outside_images(request, ever - ever % step))
        cached = min(aligned, max(hit.tokens, hit.junction)) if self._leaders_tell else aligned
        if all(group.policy.keeps_all for group in self._reusable):
            cached = hit.tokens
        ever, aligned, cached, used = map(request.tokens_before, (ever, aligned, cached, hit.tokens))
        return LostHits(evicted=aligned - cached, alignment=ever - aligned, no_window_or_state=cached - used)


def _outside_images(request: Request, position: int) -> int:
    """The encoder cannot resume inside an image that cross-attention reads."""
    if position >= request.text_start:
        return position
    return max(image.start for image in request.images if image.start <= position)
