"""A ledger adds up the tokens and dollars that have been spent, by model and by label."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cowo._usage import Price, Usage, list_price

_Charge = tuple[str, Usage, str | None]


@dataclass(slots=True)
class OwnPrices:
    """The prices that the user gave. Several ledgers can share them."""

    by_model: dict[str, Price] = field(default_factory=dict)
    edition: object = field(default_factory=object)
    """A marker that is replaced at each change, so that ledgers know to price their usage again."""


class Ledger:
    def __init__(self, prices: OwnPrices | None = None) -> None:
        self.usage = Usage()
        self.by_model: dict[str, Usage] = defaultdict(Usage)
        self.by_label: dict[str, Usage] = defaultdict(Usage)
        self.prices = prices or OwnPrices()
        self._priced_at = self.prices.edition
        self._usd = 0.0
        self._estimated_usd = 0.0
        # Usage is priced only on demand, because the price list is slow to import.
        self._priced: Counter[_Charge] = Counter()
        self._unpriced: Counter[_Charge] = Counter()

    def add(self, model: str, label: str, usage: Usage, tier: str | None = None) -> None:
        self.usage += usage
        self.by_model[model] += usage
        self.by_label[label] += usage
        self._unpriced[model, usage, tier] += 1

    def set_price(self, model: str, price: Price) -> None:
        self.prices.by_model[model] = price
        self.prices.edition = object()

    def price(self, model: str, usage: Usage, tier: str | None = None) -> float | None:
        own = self.prices.by_model.get(model) or self.prices.by_model.get(model.partition("/")[2])
        return own.of(usage, tier) if own else list_price(model, usage, tier)

    def usd(self) -> float | None:
        """Return the dollars spent, or None if a model without a price was used."""
        priced = self.priced_usd()
        return None if self._unpriced else priced

    def priced_usd(self) -> float:
        """Return the dollars spent on the models that have a price."""
        if self._priced_at is not self.prices.edition:
            self._unpriced += self._priced
            self._priced.clear()
            self._priced_at = self.prices.edition
            self._usd = 0.0
            self._estimated_usd = 0.0
        models_without_price = set()
        for request in list(self._unpriced):
            model = request[0]
            if model in models_without_price or (price := self.price(*request)) is None:
                models_without_price.add(model)
                continue
            count = self._unpriced.pop(request)
            self._priced[request] += count
            self._usd += price * count
            self._estimated_usd += price * count if request[1].estimated else 0
        return self._usd

    def estimated_usd(self) -> float | None:
        """Return the part of `usd()` that is for requests whose usage was estimated."""
        return None if self.usd() is None else self._estimated_usd
