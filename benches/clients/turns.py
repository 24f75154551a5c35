"""Running two contenders in turns, and comparing them round by round.

A machine's speed drifts, above all where its cores are virtual. So times are compared only within
a round, and a line's result is the median of the rounds' ratios.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

Times = TypeVar("Times")


@dataclass
class Line:
    """The microseconds of each round."""

    ucx: list[float] = field(default_factory=list)
    ucxide: list[float] = field(default_factory=list)

    def add(self, ucx: float, ucxide: float) -> None:
        self.ucx.append(ucx)
        self.ucxide.append(ucxide)

    def ratios(self) -> list[float]:
        return sorted(theirs / ours for theirs, ours in zip(self.ucx, self.ucxide, strict=True))

    def ratio(self) -> float:
        """How many times better Ucxide did."""
        return statistics.median(self.ratios())

    def cells(self) -> list[str]:
        """The values under `COLUMNS`."""
        ratios = self.ratios()
        quarter = len(ratios) // 4
        times = [figure(statistics.median(side)) for side in (self.ucx, self.ucxide)]
        return [*times, f"{self.ratio():.2f}", f"{ratios[quarter]:.2f} to {ratios[~quarter]:.2f}"]


COLUMNS = ["UCX, us", "Ucxide, us", "Times better", "Middle half"]


def play(number: int, ucx: Callable[[], Times], ucxide: Callable[[], Times]) -> tuple[Times, Times]:
    """Odd rounds go in reverse, so that neither contender always inherits the other's caches."""
    if number % 2 == 0:
        return ucx(), ucxide()
    ours = ucxide()
    return ucx(), ours


def figure(value: float) -> str:
    """With at least three significant digits, and no exponent."""
    digits = sum(value < bound for bound in (100, 10, 1, 0.1))
    return f"{value:.{digits}f}"


def size_name(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(flush=True)
