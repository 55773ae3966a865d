"""What the classes of results share."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from jsim.results.summary import Columns

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


class Printable(ABC):
    """`print` shows it as its command does."""

    @abstractmethod
    def __rich__(self) -> "RenderableType": ...

    def __str__(self) -> str:
        from jsim.results.console import plain_text

        return plain_text(self.__rich__())


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd  # it takes longer to import than most runs take

    def typed(values: Any) -> Any:
        try:
            return pd.Series(values.tolist()) if values.dtype == object else values
        except UnicodeEncodeError:  # pandas' strings are UTF-8, and a file's name need not be
            return pd.Series(values, dtype=object)

    return pd.DataFrame({name: typed(each) for name, each in columns.items()})
