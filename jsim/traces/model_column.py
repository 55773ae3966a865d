"""The model that each request of a trace names."""

from array import array
from collections.abc import Mapping

from jsim.traces import cells
from jsim.traces.names import model_column
from jsim.traces.rows import Batch, column_key
from jsim.traces.trace import Trace


class ModelColumn:
    """Nothing in it is refused, since a run with one model passes it over."""

    def __init__(self, named: Mapping[str, str]) -> None:
        self._named, self._read_from = named, ""
        self._numbers: dict[str, int] = {}
        self._models = array("q")

    def extend(self, batch: Batch) -> None:
        column = model_column(batch.table.names, self._named)
        self._read_from = column or self._read_from
        names = map(_name, batch.column(column_key(column))) if column else [""] * len(batch.places)
        self._models.extend(self._numbers.setdefault(name, len(self._numbers)) for name in names)

    def added_to(self, trace: Trace) -> Trace:
        return trace.naming(tuple(self._numbers), self._models)

    @property
    def description(self) -> str:
        """Empty unless it names several."""
        count = sum(map(bool, self._numbers))
        return f"{count:,} models by {self._read_from}" if count > 1 else ""


def _name(value: object) -> str:
    return "" if isinstance(value, list | dict) or cells.is_blank(value) else str(value).strip()
