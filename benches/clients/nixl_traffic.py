"""Times NIXL moving lists of shuffled blocks between two processes, and checks what arrives.

As in vLLM, the descriptors are prepared once, and each list is made, posted, polled and released.
It prints `time OPERATION BYTES MICROSECONDS` for each line: the median time of one list.
"""

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]
WARM_UP, FEWEST, MOST = 1, 3, 200


class Pool:
    """Blocks in host memory, or in a PyTorch tensor on the GPU."""

    def __init__(self, blocks: Blocks, gpu: bool) -> None:
        self.array = blocks.copy()
        self.tensor = None
        self.address: int = self.array.ctypes.data
        if gpu:
            import torch

            self.tensor = torch.from_numpy(blocks).cuda()
            self.address = self.tensor.data_ptr()
            torch.cuda.synchronize()

    def read(self) -> Blocks:
        return self.array if self.tensor is None else self.tensor.cpu().numpy()


class Side:
    """One process's agent. Both sides take the same steps, and meet between them."""

    def __init__(self, options: argparse.Namespace, initiator: bool, pipe: Connection) -> None:
        self.options, self.initiator, self.pipe = options, initiator, pipe
        self.kind = "VRAM" if options.gpu else "DRAM"
        if options.gpu:
            # UCX's CUDA hooks need the runtime library that PyTorch loads.
            importlib.import_module("torch").cuda.init()
        import nixl_cu13 as nixl

        config = nixl.nixl_agent_config(
            enable_prog_thread=not options.no_progress_thread, num_threads=options.threads
        )
        self.agent = nixl.nixl_agent("initiator" if initiator else "target", config)

    def meet(self, offer: object = None) -> Any:
        """Swaps values with the other side. Meanwhile, the agent serves it."""
        self.pipe.send(offer)
        while not self.pipe.poll(0 if self.options.no_progress_thread else 0.01):
            self.agent.get_new_notifs()
        return self.pipe.recv()

    def measure(self, operation: str, size: int) -> None:
        count = self.options.blocks
        random = np.random.default_rng(1)
        data = random.integers(0, 1 << 64, 2 * count * size // 8, dtype=np.uint64)
        blocks = data.view(np.uint8).reshape(2 * count, size)
        sources, sinks = (random.permutation(2 * count)[:count].astype(np.int32) for _ in range(2))
        is_source = self.initiator == (operation == "WRITE")

        pool = Pool(blocks if is_source else np.zeros_like(blocks), self.options.gpu)
        registered = self.agent.register_memory([(pool.address, blocks.nbytes, 0, "")], self.kind)
        metadata, address = self.meet((self.agent.get_agent_metadata(), pool.address))
        peer = self.agent.add_remote_agent(metadata)
        median = None
        if self.initiator:
            ours = self.describe("NIXL_INIT_AGENT", pool.address, size)
            theirs = self.describe(peer, address, size)
            here, there = (sources, sinks) if is_source else (sinks, sources)
            median = self.time_lists(operation, ours, here, theirs, there, b"done")
            ours.release()
            theirs.release()
        self.meet()
        if not is_source:
            expected = np.zeros_like(blocks)
            expected[sinks] = blocks[sources]
            if not np.array_equal(pool.read(), expected):
                sys.exit(f"{operation} of blocks of {size} bytes moved the wrong bytes")
        self.agent.remove_remote_agent(peer)
        self.meet()
        self.agent.deregister_memory(registered)
        if median is not None:
            print(f"time {operation} {size} {1e6 * median}", flush=True)

    def describe(self, owner: str, address: int, size: int) -> Any:
        rows = [(address + i * size, size, 0) for i in range(2 * self.options.blocks)]
        return self.agent.prep_xfer_dlist(owner, rows, self.kind)

    def time_lists(self, *request: object) -> float:
        for _ in range(WARM_UP):
            self.time_list(*request)
        times: list[float] = []
        while len(times) < FEWEST or (len(times) < MOST and sum(times) < self.options.seconds):
            times.append(self.time_list(*request))
        return statistics.median(times)

    def time_list(self, *request: object) -> float:
        began = time.perf_counter()
        handle = self.agent.make_prepped_xfer(*request)
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        if state != "DONE":
            sys.exit("a list failed")
        handle.release()
        return time.perf_counter() - began


def play(options: argparse.Namespace, initiator: bool, pipe: Connection) -> None:
    side = Side(options, initiator, pipe)
    for operation in options.operations:
        for size in options.sizes:
            side.measure(operation, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="use CUDA memory, through PyTorch")
    parser.add_argument("--blocks", type=int, default=4096, help="in a list (4096)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 32768], help="of a block")
    parser.add_argument("--operations", nargs="+", default=["READ", "WRITE"])
    parser.add_argument("--seconds", type=float, default=0.2, help="for each line (0.2)")
    parser.add_argument("--threads", type=int, default=0, help="that post; vLLM has 4, SGLang 8")
    parser.add_argument("--no-progress-thread", action="store_true", help="the target polls")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for the whole run")
    options = parser.parse_args()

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
    succeeded = all(side.exitcode == 0 for side in sides)
    for side in sides:
        side.kill()
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
