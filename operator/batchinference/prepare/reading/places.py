"""Packs a row's file and position into one integer, so that words are made only for the rows that need them."""

_NUMBER_BITS = 40


class Places:
    def __init__(self) -> None:
        self._wordings: list[tuple[str, str]] = []

    def start(self, before: str, after: str = "") -> int:
        """Add a number to the result to get the place that reads as `before`, the number, and `after`."""
        self._wordings.append((before, after))
        return (len(self._wordings) - 1) << _NUMBER_BITS

    def describe(self, place: int) -> str:
        wording, number = divmod(place, 1 << _NUMBER_BITS)
        before, after = self._wordings[wording]
        return f"{before}{number}{after}"
