"""What the Python package's calls cost over Rust's, and its ping-pongs against UCXX's.

`cargo xtask bench --python` runs this. Contenders take turns, and are compared within each round.
"""

import argparse
import functools
import os
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import ping_pongs
import ucxide
from turns import COLUMNS, Line, figure, play, print_table, size_name

# As in python_baseline.rs.
PAGES = PAGE_SIZE = 4096
# Makes this many repeats.
Case = Callable[[int], None]


def exchange(source: Any, sink: Any, *, is_on_gpu: bool = False) -> Case:
    worker = ucxide.Context().worker()
    peer = worker.connect(worker.address)

    def on_host(repeats: int) -> None:
        for _ in range(repeats):
            peer.send(1, source)
            peer.recv(1, sink)

    def on_gpu(repeats: int) -> None:
        for _ in range(repeats):
            send = peer.start_send(1, source)
            peer.recv(1, sink)
            send.wait()

    return on_gpu if is_on_gpu else on_host


def page_list() -> Case:
    cache = np.zeros(2 * PAGES * PAGE_SIZE, np.uint8)
    region = ucxide.Context().register(cache, ucxide.Access.Local)
    pages = np.arange(PAGES) * 2731 % (2 * PAGES)

    def run(repeats: int) -> None:
        for _ in range(repeats):
            ucxide.Blocks().push_pages(region, PAGE_SIZE, pages)

    return run


def compare_calls(baseline: str, rounds: int, with_gpu: bool) -> None:
    # Each case has its name in Rust, its repeats, and the transfers or lists in one repeat.
    cases = {
        "send or recv, NumPy, 8 B": (exchange(np.ones(1), np.ones(1)), "host", 20_000, 2),
        "a list of 4,096 pages": (page_list(), "pages", 500, 1),
    }
    if with_gpu:
        import torch

        tensors = exchange(*(torch.ones(2, device="cuda") for _ in range(2)), is_on_gpu=True)
        cases["send or recv, CUDA tensor, 8 B"] = (tensors, "gpu", 1000, 2)

    # Cores differ in speed, so both take their turns on one.
    cores, pipe = os.sched_getaffinity(0), subprocess.PIPE
    os.sched_setaffinity(0, [min(cores)])
    with subprocess.Popen([baseline], stdin=pipe, stdout=pipe, text=True) as rust:

        def in_rust(name: str, repeats: int) -> float:
            assert rust.stdin and rust.stdout
            print(name, repeats, file=rust.stdin, flush=True)
            return float(rust.stdout.readline())

        rows = []
        for title, (case, name, repeats, calls) in cases.items():
            sides = (
                functools.partial(in_rust, name, repeats),
                functools.partial(timed, case, repeats),
            )
            times = [play(number, *sides) for number in range(4 * rounds + 1)][1:]
            columns = [*zip(*times, strict=True), [ours - theirs for theirs, ours in times]]
            rows.append([title, *(figure(statistics.median(it) / calls) for it in columns)])
    os.sched_setaffinity(0, cores)
    print_table(["Call", "Rust, us", "Python, us", "Added, us"], rows)


def timed(case: Case, repeats: int) -> float:
    start = time.perf_counter()
    case(repeats)
    return (time.perf_counter() - start) * 1e6 / repeats


def compare_ping_pongs(rounds: int) -> None:
    lines: dict[str, Line] = defaultdict(Line)
    for number in range(rounds):
        for title, (theirs, ours) in ping_pongs.CONTESTS.items():
            sides = (functools.partial(ping_pongs.measure, side) for side in (theirs, ours))
            for size, *times in zip(ping_pongs.TRIPS, *play(number, *sides), strict=True):
                lines[f"{title}, {size_name(size)}"].add(*times)
    header = ["Half a round trip", "UCXX, us", *COLUMNS[1:]]
    print_table(header, [[title, *line.cells()] for title, line in lines.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", required=True, help="the program python_baseline")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--gpu", action="store_true", help="a CUDA tensor's calls, in place of UCXX"
    )
    arguments = parser.parse_args()
    print(f"load average: {os.getloadavg()[0]:.1f}\n", flush=True)
    compare_calls(arguments.baseline, arguments.rounds, arguments.gpu)
    if not arguments.gpu:
        compare_ping_pongs(arguments.rounds)


if __name__ == "__main__":
    main()
