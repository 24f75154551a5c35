"""How much a stream of lists slows the matrix products of the process that moves them."""

import statistics
import time
from collections.abc import Callable

import torch

ORDER, PRODUCTS, ROUNDS = 8192, 200, 5


def slowing(move: Callable[[], None], length: int, rate: float) -> str:
    """Compares products alone with products beside `rate` bytes a second, in lists of `length`."""
    matrix = torch.randn(ORDER, ORDER, dtype=torch.bfloat16, device="cuda")
    result, stream = torch.empty_like(matrix), torch.cuda.Stream()
    torch.cuda.synchronize()

    def run(with_lists: bool) -> tuple[float, float]:
        """The seconds that the products took, and the bytes a second that moved meanwhile."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(stream):
            start.record()
            for _ in range(PRODUCTS):
                torch.matmul(matrix, matrix, out=result)
            end.record()
        began, moved = time.perf_counter(), 0
        while not end.query():
            if with_lists and moved <= rate * (time.perf_counter() - began):
                move()
                moved += length
        return start.elapsed_time(end) / 1000, moved / (time.perf_counter() - began)

    run(with_lists=True)
    shares, rates = [], []
    for number in range(ROUNDS):
        # The GPU's clock falls as it warms, so the two take turns to go first.
        order = (True, False) if number % 2 else (False, True)
        runs = {with_lists: run(with_lists) for with_lists in order}
        shares.append(runs[True][0] / runs[False][0] - 1)
        rates.append(runs[True][1])
    share, reached = statistics.median(shares), statistics.median(rates)
    return f"lists at {reached / 1e9:.1f} GB/s slow matrix products by {share:.1%}"
