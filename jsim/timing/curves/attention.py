"""The curves of attention.

A kernel cuts a call's queries into *tiles* of 128 rows. Each tile goes through its keys on one of the GPU's
multiprocessors, so a call lasts as long as its tiles take together, or as its longest takes alone:

    multiprocessor 0   | chunk | chunk | chunk |
    multiprocessor 1   | chunk | chunk | chunk |
    multiprocessor 2   | a long decode ......................... |
"""

from dataclasses import dataclass

from jsim.timing.curves.numbers import Number, maximum, minimum, smooth_max
from jsim.units import ceil_div

_TILE = 128
_SHARPNESS = 4


@dataclass(frozen=True)
class DecodeAttention:
    """A batch of decodes pays a fixed time, and a time for each byte that it reads.

    As that is linear in the bytes, a run of decode steps can be summed at once.
    """

    floor_us: float
    head_dim_us: float
    heads_per_us: float
    head_elements_per_us: float
    query_elements_per_us: float
    sharpness: float
    bytes_per_us: float
    idle_heads: float
    """A few long sequences leave part of the GPU idle, as if there were so many more KV heads."""

    def fixed_us(self, batch: Number, query_heads: Number, kv_heads: Number, head_dim: Number) -> Number:
        each = kv_heads * (1 / self.heads_per_us + head_dim / self.head_elements_per_us)
        each = each + query_heads * head_dim / self.query_elements_per_us
        return smooth_max(self.floor_us + self.head_dim_us * head_dim, batch * each, self.sharpness)

    def byte_us(self, batch: Number, kv_heads: Number) -> Number:
        return (1 + self.idle_heads / (batch * kv_heads)) / self.bytes_per_us


@dataclass(slots=True)
class Tiles:
    """What a call has to do."""

    number: Number
    keys: Number
    """That they visit, all together."""
    most_keys: Number
    """That one of them visits."""

    @classmethod
    def of_chunk(
        cls, queries: Number, pairs: Number, most_keys: Number, query_heads: Number, kv_heads: Number
    ) -> "Tiles":
        """From its visible query-key pairs. The query heads of one KV head share tiles."""
        number = kv_heads * ceil_div(queries * query_heads, kv_heads * _TILE)
        return cls(number, number * (pairs / queries + _TILE / 2), most_keys)


@dataclass(frozen=True)
class PrefillAttention:
    """A prefill pays for each tile of 128 query rows, and for each key that a tile visits."""

    floor_us: float
    flops_per_us: float
    head_overhead: float
    serial_us: float
    sharpness: float
    tile_elements_per_us: float
    written_bytes_per_us: float
    tile_overhead: float = 0.0
    """Starting a tile takes as long as if its head had so many more elements."""
    least_head_dim: float = 0.0
    """Smaller heads are no faster, as the softmax bounds them."""

    def starts_us(self, tiles: Tiles, head_dim: Number) -> Number:
        return tiles.number * (head_dim + self.tile_overhead) / self.tile_elements_per_us

    def key_us(self, head_dim: Number) -> Number:
        """For each key that a tile visits, while the whole GPU is busy."""
        return 4 * _TILE * (maximum(head_dim, self.least_head_dim) + self.head_overhead) / self.flops_per_us

    def time_us(self, tiles: Tiles, head_dim: Number, written: Number, read_us: Number = 0) -> Number:
        """`written` are the bytes of the new keys and values, and reading the cached ones takes `read_us`."""
        work = maximum(tiles.keys * self.key_us(head_dim), read_us)
        bound = smooth_max(work, self.serial_us * tiles.most_keys * head_dim, self.sharpness)
        return self.floor_us + bound + self.starts_us(tiles, head_dim) + written / self.written_bytes_per_us


@dataclass(frozen=True)
class CachedPrefix:
    """A short chunk over a long prefix has few tiles, each with many keys."""

    factor: float
    parallel_tiles: float = 0.0
    """With fewer than so many, part of the GPU is idle. With 0 the prefill's curve says how much."""
    split_tiles: float = 1.0
    """With fewer than so many the kernel splits their keys to make more, as FlashAttention 3 does."""
    least_keys: float = 0.0
    """The fewest keys in one split."""

    def spread(self, tiles: Tiles, chunk_tiles: Number) -> Tiles:
        """Over the GPU, in a call whose chunks have so many. An idle multiprocessor counts as working."""
        if not self.parallel_tiles:
            return tiles
        split_keys = maximum(tiles.most_keys * chunk_tiles / self.split_tiles, self.least_keys)
        longest = self.parallel_tiles * minimum(tiles.most_keys, split_keys)
        return Tiles(tiles.number, maximum(tiles.keys, longest), 0)


@dataclass(frozen=True)
class MixedBatch:
    """Beside a chunk, FlashAttention runs decodes as tiles of the chunk's kernel.

    That saves a launch. But a long decode is not split if the chunk has tiles enough, and FlashAttention 2
    gives each query head a tile of its own. Blackwell runs decodes in a kernel of their own, and so does an
    fp8 cache before Hopper.
    """

    factor: float
    tile_factor: float = 0.0
    """The time of a decode's tile as a share of a full one's. With 0, decodes have a kernel of their own."""
    head_rows: float = 0.0
    """The rows of a tile that a decode takes for each query head."""

    def decode_tiles(
        self, batch: Number, keys: Number, most_keys: Number, query_heads: Number, kv_heads: Number
    ) -> Tiles:
        """In full tiles. The decodes read so many `keys` together."""
        each = self.tile_factor * maximum(kv_heads, query_heads * self.head_rows / _TILE)
        return Tiles(batch * each, keys * each, most_keys)

    @staticmethod
    def decodes_us(prefill: PrefillAttention, tiles: Tiles, head_dim: Number, read_us: Number) -> Number:
        """What they add to the chunks' call."""
        bound = smooth_max(tiles.keys * prefill.key_us(head_dim), read_us, _SHARPNESS)
        return bound + prefill.starts_us(tiles, head_dim)


@dataclass(frozen=True)
class SharedPrefix:
    """Of the decodes that share a prefix, one reads it from memory and the others find it in the L2 cache."""

    factor: float
    """The time of a read from that cache as a share of one from memory."""
    cache_bytes: float
    """How much of one layer's prefix it holds. The rest is gone before the next reader comes."""

    def hit_bytes(self, reread_bytes: Number, readers: Number) -> Number:
        """Those that come from the cache. `readers` are each layer's decodes but its first."""
        return minimum(reread_bytes, readers * self.cache_bytes)
