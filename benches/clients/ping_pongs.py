"""Ping-pongs of NumPy arrays between two processes, on Ucxide and on UCXX.

UCXX gets its fastest set-up: it connects by worker address with error handling off, which lets it
use shared memory, and its blocking form wraps each array only once.
"""

import asyncio
import functools
import multiprocessing
import os
import time
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

# The round trips that are timed at each size, after a tenth as many that are not.
TRIPS = {8: 3000, 1 << 20: 300}
PATIENCE = 300

# A side gets a pipe to the other, and whether it serves first. It gives microseconds by size.
Side = Callable[[Connection, bool], list[float]]


def swap(pipe: Connection, address: bytes) -> bytes:
    pipe.send_bytes(address)
    return pipe.recv_bytes()


def take_a_core(is_first: bool) -> None:
    """Keeps the two sides apart. Threads that a library has already started stay free."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[0 if is_first else 1 % len(cores)]])


def rally(
    send: Callable[[Any], object],
    recv: Callable[[Any], object],
    is_first: bool,
    wrap: Callable[[Any], Any] = lambda array: array,
) -> list[float]:
    take_a_core(is_first)
    first, second = (send, recv) if is_first else (recv, send)
    times = []
    for size, trips in TRIPS.items():
        array = np.full(size, is_first, np.uint8)
        buffer = wrap(array)
        for count in (trips // 10, trips):
            start = time.perf_counter()
            for _ in range(count):
                first(buffer)
                second(buffer)
        times.append((time.perf_counter() - start) * 1e6 / trips / 2)
        assert array.all()
    return times


async def awaited_rally(
    send: Callable[[Any], Awaitable[object]],
    recv: Callable[[Any], Awaitable[object]],
    is_first: bool,
) -> list[float]:
    take_a_core(is_first)
    first, second = (send, recv) if is_first else (recv, send)
    times = []
    for size, trips in TRIPS.items():
        array = np.full(size, is_first, np.uint8)
        for count in (trips // 10, trips):
            start = time.perf_counter()
            for _ in range(count):
                await first(array)
                await second(array)
        times.append((time.perf_counter() - start) * 1e6 / trips / 2)
        assert array.all()
    return times


def on_ucxide(pipe: Connection, is_first: bool, *, is_awaited: bool = False) -> list[float]:
    import ucxide

    worker = ucxide.Context().worker()
    peer = worker.connect(ucxide.Address.from_bytes(swap(pipe, bytes(worker.address))))
    if is_awaited:
        calls = (lambda data: peer.start_send(1, data)), (lambda data: peer.start_recv(1, data))
        return asyncio.run(awaited_rally(*calls, is_first))
    return rally(lambda data: peer.send(1, data), lambda data: peer.recv(1, data), is_first)


def on_ucxx_core(pipe: Connection, is_first: bool) -> list[float]:
    from ucxx._lib import libucxx
    from ucxx._lib.arr import Array

    worker = libucxx.UCXWorker(libucxx.UCXContext(feature_flags=(libucxx.Feature.TAG,)))
    address = libucxx.UCXAddress.create_from_buffer(swap(pipe, bytes(worker.address)))
    peer = libucxx.UCXEndpoint.create_from_worker_address(worker, address, False)
    tag = libucxx.UCXXTag(1)

    def wait(request: Any) -> None:
        while not request.completed:
            worker.progress()

    calls = (lambda it: wait(peer.tag_send(it, tag))), (lambda it: wait(peer.tag_recv(it, tag)))
    times = rally(*calls, is_first, Array)
    swap(pipe, b"done")
    return times


def on_ucxx(pipe: Connection, is_first: bool, *, progress_mode: str) -> list[float]:
    import ucxx

    async def run() -> list[float]:
        ucxx.init(progress_mode=progress_mode)
        theirs = swap(pipe, bytes(ucxx.get_worker_address()))
        peer = await ucxx.create_endpoint_from_worker_address(
            ucxx.get_ucx_address_from_buffer(theirs), endpoint_error_handling=False
        )
        send = functools.partial(peer.send, tag=1, force_tag=True)
        recv = functools.partial(peer.recv, tag=1, force_tag=True)
        times = await awaited_rally(send, recv, is_first)
        await asyncio.to_thread(swap, pipe, b"done")
        return times

    return asyncio.run(run())


_awaited = functools.partial(on_ucxide, is_awaited=True)
CONTESTS: dict[str, tuple[Side, Side]] = {
    "blocking, against its core API": (on_ucxx_core, on_ucxide),
    "asyncio, against its default": (functools.partial(on_ucxx, progress_mode="thread"), _awaited),
    "asyncio, against its polling": (functools.partial(on_ucxx, progress_mode="polling"), _awaited),
}


def _run(side: Side, pipe: Connection, is_first: bool, results: Connection) -> None:
    os.environ["UCX_WARN_UNUSED_ENV_VARS"] = "n"
    results.send(side(pipe, is_first))


def measure(side: Side) -> list[float]:
    """Runs a fresh pair of processes."""
    spawn = multiprocessing.get_context("spawn")
    results, reporter = spawn.Pipe()
    processes = [
        spawn.Process(target=_run, args=(side, pipe, is_first, reporter), daemon=True)
        for pipe, is_first in zip(spawn.Pipe(), (True, False), strict=True)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)
        if process.exitcode != 0:
            raise RuntimeError(f"a side of {side} has ended with {process.exitcode}")
    return [max(times) for times in zip(results.recv(), results.recv(), strict=True)]
