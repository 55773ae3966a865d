"""Pages and their keys.

A page is an integer id. Its *key* says what it holds: the high bits name the content and the low bits
are the length of the prefix that ends with the page; one bit between them marks a state. A page with nothing
to reuse has `NO_KEY`.
"""

import numpy as np
from numpy.typing import NDArray

Pages = NDArray[np.int64]
Keys = NDArray[np.int64]

NO_PAGES: Pages = np.empty(0, np.int64)
NO_KEY = 0

_LENGTH_BITS = 32
_STATE_BIT = 1 << (_LENGTH_BITS - 1)


def make_key(content: int, length: int, state: bool) -> int:
    return (content << _LENGTH_BITS) + state * _STATE_BIT + length


def make_keys(first: int, block_size: int, count: int) -> Keys:
    """The keys of `count` consecutive pages of one content, given the first."""
    return np.arange(first, first + count * block_size, block_size, dtype=np.int64)


def prefix_length(key: int) -> int:
    return key & (_STATE_BIT - 1)


def prefix_lengths(keys: Keys) -> NDArray[np.int64]:
    """For each key, the tokens from the start of its request to the end of its page."""
    return keys & (_STATE_BIT - 1)


def is_state(keys: Keys) -> NDArray[np.bool_]:
    return (keys & _STATE_BIT).astype(np.bool_)


def content_of(keys: Keys) -> NDArray[np.int64]:
    return keys >> _LENGTH_BITS


def as_pages(*pages: int) -> Pages:
    return np.array(pages, np.int64)


def join(parts: list[Pages]) -> Pages:
    """`np.concatenate`, without a copy in the usual case of one part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [NO_PAGES])


def by_key(pages: Pages, all_keys: Keys) -> tuple[Pages, Pages, Keys]:
    """Those without a key; and those with one, and their keys."""
    keys = all_keys[pages]
    num_blank = len(keys) - np.count_nonzero(keys)
    if not num_blank:
        return NO_PAGES, pages, keys
    if num_blank == 1 and keys.item(0) == NO_KEY:  # a request's unfilled page, which it gives back first
        return pages[:1], pages[1:], keys[1:]
    keyed = keys != NO_KEY
    return pages[~keyed], pages[keyed], keys[keyed]
