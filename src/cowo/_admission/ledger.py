"""What has been spent."""

from collections import Counter, defaultdict

from cowo._usage import Price, Usage, list_price


class Ledger:
    def __init__(self) -> None:
        self.usage = Usage()
        self.by_model: dict[str, Usage] = defaultdict(Usage)
        self.by_label: dict[str, Usage] = defaultdict(Usage)
        self._prices: dict[str, Price] = {}
        self._usd = 0.0
        # Priced only when somebody asks, because the price list is slow to import.
        self._priced: Counter[tuple[str, Usage]] = Counter()
        self._unpriced: Counter[tuple[str, Usage]] = Counter()

    def add(self, model: str, label: str, usage: Usage) -> None:
        self.usage += usage
        self.by_model[model] += usage
        self.by_label[label] += usage
        self._unpriced[model, usage] += 1

    @property
    def own_prices(self) -> dict[str, Price]:
        """Those given with `set_price`."""
        return dict(self._prices)

    def set_price(self, model: str, price: Price) -> None:
        self._prices[model] = price
        self._unpriced += self._priced
        self._priced.clear()
        self._usd = 0.0

    def price(self, model: str, usage: Usage) -> float | None:
        return self._prices[model].of(usage) if model in self._prices else list_price(model, usage)

    def usd(self) -> float | None:
        """None if a model without a price was used."""
        for request in list(self._unpriced):
            if (price := self.price(*request)) is None:
                return None
            count = self._unpriced.pop(request)
            self._priced[request] += count
            self._usd += price * count
        return self._usd
