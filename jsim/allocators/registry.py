"""Allocators by name, and the `NAME:key=value,...` form of `--alloc`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from jsim.allocators import several_models
from jsim.allocators.base import Allocator, Setup
from jsim.allocators.plugins import Catalog, digests, split_label, split_settings
from jsim.config.settings import defaults_of, keywords, only_setting, read_settings, write_value
from jsim.errors import InputError
from jsim.policies.eviction import EvictionOrder, Lru, Orders
from jsim.policies.rules import RULE_SETS, Rules

ALLOCATORS = Catalog[Allocator](
    "allocator",
    Allocator,
    "jsim.allocators",
    {
        "paged": "jsim.allocators.paged:Paged",
        "gcd": "jsim.allocators.gcd_pages:GcdPages",
        "max": "jsim.allocators.max_pages:MaxPages",
        "jenga": "jsim.allocators.jenga:Jenga",
        "vattention": "jsim.allocators.vattention:VAttention",
        "marconi": "jsim.allocators.marconi:Marconi",
        "vllm": "jsim.allocators.vllm:Vllm",
        "static": "jsim.allocators.static:Static",
        "reserve": "jsim.allocators.reserve:Reserve",
        "slab": "jsim.allocators.slab:Slab",
        "ideal": "jsim.allocators.ideal:Ideal",
    },
)
EVICTION_ORDERS = Catalog[EvictionOrder](
    "eviction order",
    EvictionOrder,
    "jsim.eviction_orders",
    {
        "lru": "jsim.policies.eviction:Lru",
        "queue": "jsim.policies.queue_aware:QueueAware",
        "marconi": "jsim.policies.marconi:FlopAware",
        "belady": "jsim.policies.belady:Belady",
    },
)

DEFAULT_RULES: Mapping[str, Any] = {field.name: field.default for field in fields(Rules)} | {"evict": "lru"}
"""As options: an eviction order goes by its name."""
POLICIES = {*DEFAULT_RULES, "guard"}
"""What `--matched` makes the same. `guard` is an option of only those placements that can follow it."""


@dataclass(frozen=True)
class AllocatorSpec:
    name: str
    allocator: type[Allocator]
    given: Mapping[str, Any]
    """The options that the user set."""
    evict: type[EvictionOrder]
    digests: Mapping[str, str]
    """Of the plug-ins' files. With `evict` they are settled here, so that a spec runs where those are not."""
    asked: frozenset[str] = frozenset()
    """Those of `given` that were named for it, and did not come from `matched`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        name, settings = split_settings(split_label(text)[0])
        spec = cls(name, ALLOCATORS.find(name), {}, Lru, digests(name))
        takes_label = "label" in keywords(spec.allocator)  # a plug-in's own option
        return spec._asking(split_settings(text)[1] if takes_label else settings)

    def with_setting(self, key: str, text: str) -> Self:
        return self._asking(f"{key}={text}")

    def _asking(self, settings: str) -> Self:
        """The eviction order is read first, as it decides what other keys there are."""
        read = self._with(self._read(only_setting(settings, "evict")))._read(settings)
        return replace(self._with(read), asked=self.asked.union(read))

    def _read(self, settings: str) -> dict[str, Any]:
        parameters = keywords(self.evict) | keywords(Rules) | keywords(self.allocator)
        parameters["evict"] = parameters["evict"].replace(annotation=str)
        return read_settings(settings, {key: parameters[key] for key in self.options}, self.name)

    def _with(self, settings: Mapping[str, Any]) -> Self:
        """An eviction order that is replaced takes its options with it."""
        given = {**self.given, **settings}
        name = {**replace(self, given=given).default_rules, **given}["evict"]
        evict = EVICTION_ORDERS.find(name)
        others = {*DEFAULT_RULES, *keywords(self.allocator), "label"}
        if clashes := sorted(keywords(evict).keys() & others):
            raise InputError(
                f"the eviction order {name} has an option {clashes[0]}, and so has {self.name}. "
                "Rename the order's."
            )
        kept = {key: value for key, value in given.items() if key in others or key in keywords(evict)}
        own = {each: digest for each, digest in self.digests.items() if each == self.name}
        return replace(self, given=kept, evict=evict, digests=own | digests(name))

    @property
    def given_policies(self) -> dict[str, Any]:
        """Those of `given` that another allocator can match: policies, and the eviction order's options."""
        names = {*POLICIES, *keywords(self.evict)}
        return {key: value for key, value in self.given.items() if key in names}

    @property
    def default_rules(self) -> dict[str, Any]:
        named = RULE_SETS[self.given.get("rules", DEFAULT_RULES["rules"])]
        applying = {key: value for key, value in named.items() if key not in self.allocator.fixed_rules}
        return {**DEFAULT_RULES, **self.allocator.default_rules, **applying}

    @property
    def options(self) -> dict[str, Any]:
        """Every option, defaults included."""
        own = defaults_of(keywords(self.allocator), self.name)
        own |= defaults_of(keywords(self.evict), self.evict.__name__)
        applying = {
            key: value for key, value in self.default_rules.items() if key not in self.allocator.fixed_rules
        }
        return {**applying, **own, **self.given}

    @property
    def text(self) -> str:
        """What parses to this."""
        settings = ",".join(f"{key}={write_value(value)}" for key, value in self.given.items())
        return f"{self.name}:{settings}" if settings else self.name

    def matched(self, rules: Mapping[str, Any]) -> Self:
        """With those of these policies that apply to it, and whatever it needs to follow them."""
        shared = {key: value for key, value in rules.items() if key in POLICIES and key in self.options}
        spec = replace(self, given={**self.allocator.matched_options, **self.given})._with(shared)
        return spec._with({key: value for key, value in rules.items() if key in keywords(spec.evict)})

    def require_prefix_cache(self, setup: Setup, built: Allocator) -> None:
        """For an offload tier, which does not need the GPU's to be switched on."""
        caching = built if setup.prefix_caching else self.build(replace(setup, prefix_caching=True))
        if not caching.setup.prefix_caching:
            way_out = "Give vattention:alias=true" if self.name == "vattention" else "Try --alloc jenga"
            raise InputError(
                f"{self.name} caches no prefixes of this model, so it cannot resume from one in an offload "
                f"tier either. {way_out}, or take out --kv-offloading-size."
            )

    def build(self, setup: Setup) -> Allocator:
        options = self.options
        rules = self.default_rules | {key: options.pop(key) for key in DEFAULT_RULES if key in options}
        if rules["alpha"] != DEFAULT_RULES["alpha"] and rules["evict"] in ("lru", "queue", "belady"):
            raise InputError(f"{self.name}:alpha goes with evict=marconi.")
        if setup.models:
            several_models.require_allocator(self.name, self.allocator)
            several_models.require_rules(self.name, rules, self.evict)
        rules["evict"] = Orders(self.evict, {key: options.pop(key) for key in keywords(self.evict)})
        make: Any = self.allocator  # each subclass has a signature of its own
        allocator: Allocator = make(replace(setup, rules=Rules(**rules)), **options)
        if setup.models:
            several_models.require_layout(self.name, allocator)
        if self.evict.oracle:
            allocator.oracle = True
            allocator.notes.append(
                f"{self.name}'s eviction is an oracle: it knows the requests to come, as no real server does."
            )
        return allocator

    def describe(self) -> dict[str, Any]:
        """For a result."""
        oracle = {"oracle": True} if self.evict.oracle else {}
        files = {"sha256": dict(self.digests)} if self.digests else {}
        return {"name": self.name, "options": self.options} | files | oracle
