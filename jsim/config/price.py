"""What a GPU costs. jsim knows no price itself."""

from typing import Annotated

from jsim.config.schema import Heading, OptionSet
from jsim.config.validation import Between


class PriceOptions(OptionSet):
    gpu_price: Annotated[float, Between(1e-6, 1e6)] | None = Heading.HARDWARE.option(
        "What one GPU costs an hour. Results then give the cost an hour and per million tokens.",
        metavar="USD_PER_HOUR",
    )
