"""One request's state in one page group, and its checkpoints."""

from abc import abstractmethod
from itertools import islice

from jsim.cache.group import Group
from jsim.cache.table import BlockTable
from jsim.policies.pages import NO_PAGES, Pages, as_pages, prefix_length
from jsim.policies.state import CopiedState, RecurrentState
from jsim.request import Request
from jsim.units import NEVER

NO_PAGE = -1


class StateTable(BlockTable):
    """A step that begins at one of the `checkpoints` copies it into `working` first, and fills any that it
    reaches. Checkpoints are by the number of tokens that they follow, in that order.

    A step that checks a draft writes the state after each of its tokens to `working` and `drafts`, and the
    last that is accepted then becomes `working`. A checkpoint past that one is filled by a later step.
    """

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        assert isinstance(group.policy, RecurrentState)
        self.working = NO_PAGE
        self.drafts: list[int] = []
        self._drafts_to_take = group.policy.drafts
        self.checkpoints: dict[int, int] = {}
        self._group = group
        self._request = request
        self._hit_tokens = hit_tokens
        if len(hit_pages):
            *earlier, latest = hit_pages[::-1].tolist()
            self.checkpoints = {prefix_length(group.keys.item(page)): page for page in earlier}
            self.checkpoints[hit_tokens] = latest
            group.holders.add(hit_pages)

    @abstractmethod
    def _before_release(self, *, finished: bool) -> None:
        """Give keys to what is cached only at the end."""

    @abstractmethod
    def expect_load(self, own_hit: int) -> None:
        """Its hit is a checkpoint that is yet to be loaded, and goes past one that the GPU had."""

    def page_of(self, length: int) -> int:
        """The one with the state from which a step that begins there goes on."""
        return self.checkpoints.get(length, self.working)

    def held(self) -> Pages:
        return as_pages(self.working, *self.drafts, *reversed(self.checkpoints.values()))

    def loaded_bytes(self, num_shared: int) -> int:
        return self._group.entry_bytes

    def release(self, *, finished: bool) -> Pages:
        self._before_release(finished=finished)
        if finished:
            self._group.points.forget_private(self._request)
        return self._group.holders.drop(self.held())

    def _take(self, pages: Pages) -> list[int]:
        """Hold new pages. Returns those that are not for the `drafts`."""
        self._group.holders.start(pages)
        taken: list[int] = pages.tolist()
        if count := self._drafts_to_take:
            self.drafts, taken, self._drafts_to_take = taken[:count], taken[count:], 0
        return taken

    def _save(self, length: int, page: int) -> None:
        group = self._group
        group.saving.add(group.points.publish(self._request, length, page))
        if group.on_save:
            group.on_save(self._request, length, page)

    def _free_to(self, upto: int) -> Pages:
        """Drop the checkpoints of up to so many tokens."""
        lengths = [length for length in self.checkpoints if length <= upto]
        if not lengths:
            return NO_PAGES
        return self._group.holders.drop(as_pages(*map(self.checkpoints.pop, reversed(lengths))))


class CopiedStateTable(StateTable):
    """Checkpoints are held for one step each: the one that the request resumes from, and those that a step
    saves. Then they are left to the cache, but for the latest few that the policy holds."""

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        super().__init__(group, request, hit_tokens, hit_pages)
        policy = group.policy.of(request)
        assert isinstance(policy, CopiedState)
        self._policy = policy
        self._latest = self._published = hit_tokens
        self._cached_elsewhere: set[int] = set()
        length = request.num_tokens + 1 if group.one_page_a_key and hit_tokens else 0
        while length > hit_tokens:
            self._cached_elsewhere.add(length := group.points.longest(request, length - 1)[0])

    def expect_load(self, own_hit: int) -> None:
        self._published = self._hit_tokens - 1

    def remaining(self, chunk: int) -> int:
        request = self._request
        return self._policy.prefill_pages(self._latest, request.num_tokens, chunk, 1) - 1 - len(self.drafts)

    def shortfall(self, upto: int) -> int:
        if self._awaits_load:
            return self._policy.pages_to_load
        checkpoints = self._policy.num_checkpoints(self._latest, max(self._latest, upto))
        return (self.working == NO_PAGE) + self._drafts_to_take + checkpoints

    def extend(self, pages: Pages, upto: int) -> int:
        taken, awaits_load = self._take(pages), self._awaits_load
        if self.working == NO_PAGE:
            self.working = taken.pop(0 if self._policy.copying.working_state == "first" else -1)
        if awaits_load:
            self.checkpoints[self._hit_tokens] = taken.pop()
        for page in taken:
            self._latest = self._policy.next_checkpoint(self._latest)
            self.checkpoints[self._latest] = page
        return self._policy.next_checkpoint(self._latest) - 1

    @property
    def _awaits_load(self) -> bool:
        return self._published < self._hit_tokens and self.working == NO_PAGE

    def publish(self, upto: int) -> int:
        for length, page in self.checkpoints.items():
            if self._published < length <= upto:
                if length not in self._cached_elsewhere:
                    self._save(length, page)
                self._published = length
        return self._policy.next_checkpoint(self._published)

    def free_skipped(self) -> Pages:
        if self._request.num_computed < self.next_free():
            return NO_PAGES
        computed = [length for length in self.checkpoints if length <= self._request.num_computed]
        return self._free_to(computed[-1 - self._policy.copying.held])

    def next_free(self) -> int:
        """The oldest goes once enough later ones are computed."""
        later = islice(self.checkpoints, self._policy.copying.held, None)
        return max(self._hit_tokens + 1, next(later, NEVER))

    def _before_release(self, *, finished: bool) -> None:
        points, request, length = self._group.points, self._request, self._request.num_scheduled
        if self._policy.retention.request_end and not points.longest(request, length, length)[0]:
            points.publish(request, length, self.working)

    def stale(self) -> Pages:
        """The latest checkpoint, if it has been left to the cache and is still there."""
        if self._latest in self.checkpoints or not self._latest:
            return NO_PAGES
        length, page = self._group.points.longest(self._request, self._latest, self._latest)
        return self._group.holders.unreferenced(as_pages(page)) if length else NO_PAGES
