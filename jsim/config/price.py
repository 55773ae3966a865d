"""What a GPU costs. jsim knows no price itself."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from jsim.config.schema import Heading
from jsim.config.server import ServerOptions
from jsim.config.validation import FROM_TEXT, Between, checked_as, validated
from jsim.errors import InputError

_Usd = Annotated[float, Between(1e-6, 1e6)]
_FORM = "give one price, such as 2.5, or one for each GPU, such as h100=2.5,h200=3.2"


def price_of(gpu_price: float | str | None, gpu: object) -> float | None:
    """Dollars an hour. A profile's file is named by its path, or by its name with or without `.toml`."""
    if not isinstance(gpu_price, str):
        return gpu_price
    prices, path = _by_gpu(gpu_price), Path(str(gpu).lower())
    for name in (path, path.name, path.name.removesuffix(".toml")):
        if Path(name) in prices:
            return prices[Path(name)]
    raise InputError(f"--gpu-price has no price for {gpu}. Add {gpu}=USD_PER_HOUR.")


def has_each_its_price(runs: Iterable["PriceOptions"]) -> bool:
    """One bare price for different GPUs is the price of at most one of them."""
    gpu_at: dict[float, str] = {}
    for price, gpu in ((each.gpu_price, str(each.gpu).lower()) for each in runs):
        if price is None or (isinstance(price, float) and gpu_at.setdefault(price, gpu) != gpu):
            return False
    return True


def _by_gpu(text: str) -> dict[Path, float]:
    prices = {}
    for pair in text.split(","):
        gpu, _, usd = (part.strip() for part in pair.rpartition("="))
        if not gpu:
            raise InputError(f"{_FORM}, not {text!r}.")
        if (name := Path(gpu.lower())) in prices:
            raise InputError(f"{gpu} has two prices.")
        prices[name] = validated(_Usd, usd, f"the price of {gpu}", context=FROM_TEXT)
    return prices


def _as_price(given: object) -> float | str:
    """Several prices are one text, so that they are stored as they are typed."""
    if isinstance(given, Mapping):
        given = ",".join(f"{gpu}={usd}" for gpu, usd in given.items())
    if isinstance(given, str):
        with suppress(ValueError):
            given = float(given)
    if isinstance(given, str):
        _by_gpu(given)
        return given
    return float(validated(_Usd, given, "a price"))


_Price = Annotated[float | str | Mapping[str, float], checked_as(Any), BeforeValidator(_as_price)]


class PriceOptions(ServerOptions):
    gpu_price: _Price | None = Heading.HARDWARE.option(
        "What one GPU costs an hour: 2.5, or h100=2.5,h200=3.2 where --gpu is varied. Results then give the "
        "cost an hour and per million tokens. Python also takes {'h100': 2.5}.",
        metavar="USD_PER_HOUR",
    )

    def _check_needs(self) -> None:
        if isinstance(self.gpu_price, str):
            price_of(self.gpu_price, self.gpu)
        super()._check_needs()
