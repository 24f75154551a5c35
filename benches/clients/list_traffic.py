"""Times a library moving lists of shuffled blocks between two processes, and checks what arrives.

It prints `time MICROSECONDS`: the median time of one list, or with --first the first list's.
"""

import argparse
import faulthandler
import functools
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
from list_libraries import LIBRARIES, Pool

FEWEST, MOST = 3, 200


class Side:
    """One process. Both sides take the same steps, and meet between them."""

    def __init__(self, options: argparse.Namespace, initiator: bool, pipe: Connection) -> None:
        self.options, self.initiator, self.pipe = options, initiator, pipe
        if options.gpu:
            # UCX's CUDA hooks and Mooncake need the runtime library that PyTorch loads.
            importlib.import_module("torch").cuda.init()
        self.library = LIBRARIES[options.library](options, initiator)

    def meet(self, offer: object = None) -> Any:
        """Swaps values with the other side. Meanwhile, the library serves it."""
        self.pipe.send(offer)
        while not self.pipe.poll(0 if self.options.no_progress_thread else 0.01):
            self.library.serve()
        return self.pipe.recv()

    def measure(self, operation: str, size: int) -> None:
        layers = self.options.layers
        count = self.options.blocks // layers
        random = np.random.default_rng(1)
        data = random.integers(0, 1 << 64, layers * 2 * count * size // 8, dtype=np.uint64)
        blocks = data.view(np.uint8).reshape(layers, 2 * count, size)
        sources, sinks = (random.permutation(2 * count)[:count].astype(np.int32) for _ in range(2))
        is_source = self.initiator == (operation == "WRITE")

        pool = Pool(blocks if is_source else np.zeros_like(blocks), self.options.gpu)
        self.library.connect(self.meet(self.library.register(pool)))
        seconds = None
        if self.initiator:
            here, there = (sources, sinks) if is_source else (sinks, sources)
            move = functools.partial(self.library.move, operation, here, there)
            seconds = self.time_lists(move)
            if self.options.beside_products:
                from list_products import slowing

                print(slowing(move, layers * count * size, 1e9 * self.options.beside_products))
        self.meet()
        if not is_source:
            expected = np.zeros_like(blocks)
            expected[:, sinks] = blocks[:, sources]
            if not np.array_equal(pool.read(), expected):
                sys.exit(f"{operation} of blocks of {size} bytes moved the wrong bytes")
        self.library.disconnect()
        self.meet()
        self.library.deregister()
        if seconds is not None:
            print(f"time {1e6 * seconds}", flush=True)

    def time_lists(self, move: Callable[[], None]) -> float:
        def time_list() -> float:
            began = time.perf_counter()
            move()
            return time.perf_counter() - began

        time.sleep(self.options.first or 0)
        first = time_list()
        if self.options.first is not None:
            return first
        times: list[float] = []
        while len(times) < FEWEST or (len(times) < MOST and sum(times) < self.options.seconds):
            times.append(time_list())
        return statistics.median(times)


def play(options: argparse.Namespace, initiator: bool, pipe: Connection) -> None:
    faulthandler.enable()
    Side(options, initiator, pipe).measure(options.operation, options.size)
    # NIXL's own UCX crashes in its exit handlers once it has used a GPU.
    sys.stdout.flush()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("operation", choices=["READ", "WRITE"])
    parser.add_argument("size", type=int, help="of a block")
    parser.add_argument("--gpu", action="store_true", help="use CUDA memory, through PyTorch")
    parser.add_argument("--blocks", type=int, default=4096, help="in a list (4096)")
    parser.add_argument("--layers", type=int, default=1, help="allocations that a list spans (1)")
    parser.add_argument(
        "--first",
        type=float,
        metavar="SECONDS",
        help="time the first list, this long after connecting",
    )
    parser.add_argument(
        "--beside-products",
        type=float,
        metavar="GB/S",
        help="also print how much lists at this rate slow matrix products",
    )
    parser.add_argument("--seconds", type=float, default=0.2, help="to measure for (0.2)")
    parser.add_argument("--threads", type=int, default=0, help="NIXL's; vLLM has 4, SGLang 8")
    parser.add_argument("--no-progress-thread", action="store_true", help="NIXL's target polls")
    parser.add_argument("--protocol", default="tcp", help="Mooncake's (tcp)")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for the whole run")
    options = parser.parse_args()
    if options.layers < 1 or options.blocks % options.layers:
        parser.error("--layers must be a divisor of --blocks")

    spawn = multiprocessing.get_context("spawn")
    ends = zip((True, False), spawn.Pipe(), strict=True)
    sides = [spawn.Process(target=play, args=(options, *end)) for end in ends]
    for side in sides:
        side.start()
    # One side that fails would leave the other waiting.
    deadline = time.monotonic() + options.timeout
    while running := [side.sentinel for side in sides if side.exitcode is None]:
        if any(side.exitcode for side in sides) or not wait(running, deadline - time.monotonic()):
            break
    codes = [side.exitcode for side in sides]
    for side in sides:
        side.kill()
    if codes != [0, 0]:
        sys.exit(f"the exit codes of the initiator and the target are {codes}; None is no exit")


if __name__ == "__main__":
    main()
