"""One request's state in one page group, as vLLM keeps it. See `policies.rolling_state`."""

from jsim.cache.group import Group
from jsim.cache.state_table import NO_PAGE, StateTable
from jsim.policies.pages import NO_KEY, NO_PAGES, Pages, as_pages, prefix_length
from jsim.policies.rolling_state import RollingState
from jsim.request import Request
from jsim.units import NEVER, ceil_div, round_up


class RollingStateTable(StateTable):
    """At a block boundary the working page becomes a checkpoint, and a new page takes over."""

    def __init__(self, group: Group, request: Request, hit_tokens: int, hit_pages: Pages) -> None:
        super().__init__(group, request, hit_tokens, hit_pages)
        policy = group.policy.of(request)
        assert isinstance(policy, RollingState)
        self._policy = policy
        self._size = policy.block_size
        self._room = self._considered = hit_tokens
        self._tip = 0

    def expect_load(self, own_hit: int) -> None:
        """It is loaded as the working state at the end of a block."""
        self._room = self._considered = self._hit_tokens - 1
        self._hit_tokens = own_hit

    def remaining(self, chunk: int) -> int:
        """No more than the slots that are left, as the step being scheduled may have a page already."""
        upto = self._request.num_tokens
        slots_left = max(0, ceil_div(upto - self._room, self._size))
        return min(self.shortfall(upto), self._drafts_to_take + slots_left)

    def shortfall(self, upto: int) -> int:
        if upto <= self._room:
            return 0
        return self._drafts_to_take + self._policy.new_pages(self._request.num_scheduled, upto)

    def extend(self, pages: Pages, upto: int) -> int:
        if len(pages):
            *inside, new = self._take(pages)
            if self._request.num_scheduled < self._room:  # only a draft's tokens pass the boundary
                self.checkpoints[self._room] = new
            elif self.working != NO_PAGE:
                self.checkpoints[self._room], self.working = self.working, new
            else:
                self.working = new
            self._room = round_up(upto, self._size)
            if inside:
                self.checkpoints[self._policy.aligned(upto - 1)] = inside[0]
        return self._room

    def publish(self, upto: int) -> int:
        reached = self._policy.aligned(upto)
        for length, page in (*self.checkpoints.items(), (self._room, self.working)):
            inside_chunk = self._request.num_scheduled < length < self._room
            if self._considered < length <= reached and self._policy.is_kept(length, inside_chunk):
                self._save(length, page)
                self._tip = length
        self._considered = max(self._considered, reached)
        return self._considered + self._policy.retention.alignment

    def free_skipped(self) -> Pages:
        return self._free_to(self._policy.first_kept(self._request.num_computed, self._size) * self._size)

    def next_free(self) -> int:
        oldest = next(iter(self.checkpoints), NEVER)
        return oldest + (self._size if self._policy.decode_checkpoint(oldest) else 1)

    def _before_release(self, *, finished: bool) -> None:
        length = self._policy.decode_checkpoint(self._request.num_computed)
        page = self.working if length == self._room else self.checkpoints.get(length, NO_PAGE)
        if page != NO_PAGE and self._group.keys[page] == NO_KEY:
            self._group.points.publish(self._request, length, page)
            self._tip = length

    def outgrown(self) -> Pages:
        group, request = self._group, self._request
        lengths = (self._hit_tokens, request.junction, self._tip)
        key = group.chains.finish(*(group.points.key(request, length) for length in lengths))
        if key == NO_KEY:
            return NO_PAGES
        length = prefix_length(key)
        found, page = group.points.longest(request, length, length)
        return group.holders.unreferenced(as_pages(page)) if found else NO_PAGES
