"""Reading the items of `cowo.map`, which are any iterable or the rows of a data frame."""

import math
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any

from cowo._errors import InvalidArgument
from cowo._text import as_text

Items = Iterable[Any] | AsyncIterable[Any]


class FrameItems:
    """The rows of a pandas, polars or Arrow table as dicts, or the values of one column."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def __iter__(self) -> Iterator[Any]:
        is_table = hasattr(self._frame, "iter_rows")
        values = self._frame.iter_rows(named=True) if is_table else self._frame.to_list()
        return map(with_nulls, values)


def checked_items(items: Any) -> Items:
    """Return the items in the order in which they are asked, or raise if they are not iterable."""
    if isinstance(items, set | frozenset):
        return sorted(items, key=as_text)
    # Only what comes from a data frame library pays for importing narwhals.
    if any(hasattr(type(items), name) for name in ("__array__", "__arrow_c_stream__", "collect")):
        items = _from_frame(items)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
        raise InvalidArgument(f"map() takes a list or other iterable, not {type(items).__name__}")
    return items


def with_nulls(value: Any) -> Any:
    """Return a cell or a row as plain Python values, with None for NaN, NaT and NA."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):  # These are NumPy's arrays and scalars.
        kind = getattr(getattr(value, "dtype", None), "kind", "")
        # A date or a duration in nanoseconds would become a bare number.
        value = (value.astype(f"{kind}8[us]") if kind in ("M", "m") else value).tolist()
    if isinstance(value, dict):
        return {name: with_nulls(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple):
        return [with_nulls(cell) for cell in value]
    is_nan = isinstance(value, float) and math.isnan(value)
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def _from_frame(items: Any) -> Any:
    import narwhals
    from narwhals import dependencies

    if dependencies.is_pandas_like_dataframe(items) and any(items.index.names):
        items = items.reset_index(drop=set(items.index.names) <= set(items.columns))
    elif hasattr(items, "to_pylist") and not dependencies.is_pyarrow_table(items):
        return with_nulls(items.to_pylist())  # Narwhals takes no Arrow array or record batch.
    try:
        frame = narwhals.from_native(items, allow_series=True, pass_through=True)
    except narwhals.exceptions.NarwhalsError as error:
        raise InvalidArgument(f"map() cannot read this table: {error}") from None
    if isinstance(frame, narwhals.LazyFrame):
        raise InvalidArgument("map() takes no lazy frame; collect its rows first")
    return items if frame is items else FrameItems(frame)
