"""Comparing one field's answers with known labels."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from cowo._text import as_text
from cowo._views.words import counted, line

FAILED = "(failed)"
"""The answer that is recorded for a row whose request failed."""
_Z = statistics.NormalDist().inv_cdf(0.975)
_MOST_LABELS = 12
_DIFFERENCES_SHOWN = 10
_LABEL_WIDTH = 20
_ITEM_WIDTH = 70


class Accuracy:
    """A tally of one field's answers against a column of known labels. `str` gives the report."""

    def __init__(self, field: str, column: str) -> None:
        self._field = field
        self._column = column
        self._right = 0
        self._pairs: Counter[tuple[str, str]] = Counter()
        """The number of rows for each pair of a known label and an answer."""
        self._differences: list[list[str]] = []

    def add(self, number: int, item: object, known: object, answer: object) -> None:
        """Count one row. `number` is its row number, and `item` is what the model was shown."""
        is_right = _comparable(known) == _comparable(answer)
        self._right += is_right
        pair = _text(known), _text(known if is_right else answer)
        self._pairs[pair] += 1
        if not is_right and len(self._differences) < _DIFFERENCES_SHOWN:
            labels = (line(label, _LABEL_WIDTH) for label in pair)
            self._differences.append([str(number), *labels, line(as_text(item), _ITEM_WIDTH)])

    def __str__(self) -> str:
        title = line(f"{self._field} against {self._column}")
        total = self._pairs.total()
        if not total:
            return f"{title}: no row could be compared."
        low, high = wilson_interval(self._right, total)
        parts = [
            f"{title}: {self._right:,} of {counted(total, 'row')} right. "
            f"Accuracy {self._right / total:.1%} (95% interval {low:.1%} to {high:.1%}).",
            self._confusion(),
        ]
        if self._differences:
            rows = [["row", "known", "answered", "sent"], *self._differences]
            parts.append(f"The first rows that differ:\n{_aligned(rows, str.ljust)}")
        return "\n\n".join(parts)

    def _confusion(self) -> str:
        known = sorted({label for label, _ in self._pairs})
        answered = [*known, *sorted({answer for _, answer in self._pairs} - {*known})]
        if len(answered) > _MOST_LABELS:  # The confusion matrix would not fit a terminal.
            wrong = Counter({pair: n for pair, n in self._pairs.items() if pair[0] != pair[1]})
            rows = [["known", "answered", "rows"]]
            rows += [[*pair, f"{count:,}"] for pair, count in wrong.most_common(_MOST_LABELS)]
            shown = [[line(cell, _LABEL_WIDTH) for cell in row] for row in rows]
            return f"The commonest confusions:\n{_aligned(shown, str.ljust)}"
        rows = [["known \\ answered", *(line(label, _LABEL_WIDTH) for label in answered)]]
        for label in known:
            counts = (f"{self._pairs[label, answer]:,}" for answer in answered)
            rows.append([line(label, _LABEL_WIDTH), *counts])
        return _aligned(rows, str.rjust)


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of `right / total`, which stays valid near 0 and 1."""
    middle = right + _Z**2 / 2
    spread = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    return max(0, middle - spread) / (total + _Z**2), (middle + spread) / (total + _Z**2)


def _comparable(label: object) -> object:
    """Normalise a label so that case, outer spaces and the order of a list are ignored."""
    if isinstance(label, list):
        return {as_text(_comparable(part)) for part in label}
    return label.strip().casefold() if isinstance(label, str) else label


def _text(label: object) -> str:
    return as_text(sorted(label, key=as_text) if isinstance(label, list) else label)


def _aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(("  " + "  ".join(map(justify, row, widths))).rstrip() for row in rows)
