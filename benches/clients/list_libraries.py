"""How each library moves a list of blocks, called as an inference server calls it."""

import argparse
import importlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]
Indexes = NDArray[np.int32]


class Pool:
    """Blocks in host memory, or in a PyTorch tensor on the GPU."""

    def __init__(self, blocks: Blocks, gpu: bool) -> None:
        self.count, self.size = blocks.shape
        self.gpu = gpu
        self.array: Any = blocks.copy()
        self.address: int = self.array.ctypes.data
        if gpu:
            import torch

            self.array = torch.from_numpy(blocks).cuda()
            self.address = self.array.data_ptr()
            torch.cuda.synchronize()

    def read(self) -> Blocks:
        blocks: Blocks = self.array.cpu().numpy() if self.gpu else self.array
        return blocks


class Library(ABC):
    """One process's use of a library, with one pool at a time."""

    @abstractmethod
    def __init__(self, options: argparse.Namespace, initiator: bool) -> None: ...

    @abstractmethod
    def register(self, pool: Pool) -> object:
        """Gives what the other process needs to reach the pool."""

    @abstractmethod
    def connect(self, theirs: Any) -> None:
        """Takes what the other process's `register` gave."""

    @abstractmethod
    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        """Makes a list, has it read or written, and waits for that."""

    @abstractmethod
    def deregister(self) -> None: ...

    def disconnect(self) -> None:  # noqa: B027
        """Lets go of the other process's pool, before that is deregistered."""

    def serve(self) -> None:  # noqa: B027
        """What a process does for the other while it has nothing to move."""


class Nixl(Library):
    """As in vLLM, descriptors are prepared once, and each list is made, posted and released."""

    def __init__(self, options: argparse.Namespace, initiator: bool) -> None:
        import nixl_cu13 as nixl

        config = nixl.nixl_agent_config(
            enable_prog_thread=not options.no_progress_thread, num_threads=options.threads
        )
        self.agent = nixl.nixl_agent("initiator" if initiator else "target", config)
        self.kind = "VRAM" if options.gpu else "DRAM"

    def register(self, pool: Pool) -> object:
        self.pool = pool
        whole = (pool.address, pool.count * pool.size, 0, "")
        self.registered = self.agent.register_memory([whole], self.kind)
        return self.agent.get_agent_metadata(), pool.address

    def connect(self, theirs: Any) -> None:
        metadata, address = theirs
        self.peer = self.agent.add_remote_agent(metadata)
        self.ours = self.describe("NIXL_INIT_AGENT", self.pool.address)
        self.theirs = self.describe(self.peer, address)

    def describe(self, owner: str, address: int) -> Any:
        size = self.pool.size
        rows = [(address + i * size, size, 0) for i in range(self.pool.count)]
        return self.agent.prep_xfer_dlist(owner, rows, self.kind)

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        handle = self.agent.make_prepped_xfer(
            operation, self.ours, here, self.theirs, there, b"done"
        )
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError("a list failed")
        handle.release()

    def serve(self) -> None:
        self.agent.get_new_notifs()

    def disconnect(self) -> None:
        self.ours.release()
        self.theirs.release()
        self.agent.remove_remote_agent(self.peer)

    def deregister(self) -> None:
        self.agent.deregister_memory(self.registered)


class Mooncake(Library):
    """As in SGLang, a batch names each block by its address. It listens on every interface."""

    def __init__(self, options: argparse.Namespace, initiator: bool) -> None:
        self.engine = importlib.import_module("mooncake.engine").TransferEngine()
        self.call("initialize", "127.0.0.1", "P2PHANDSHAKE", options.protocol, "")

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.engine, name)(*arguments):
            raise RuntimeError(f"Mooncake's {name} gave {status}")

    def register(self, pool: Pool) -> object:
        self.pool = pool
        self.call("register_memory", pool.address, pool.count * pool.size)
        return f"127.0.0.1:{self.engine.get_rpc_port()}", pool.address

    def connect(self, theirs: Any) -> None:
        self.peer, self.their_address = theirs

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        size = self.pool.size
        ours = (here.astype(np.int64) * size + self.pool.address).tolist()
        theirs = (there.astype(np.int64) * size + self.their_address).tolist()
        batch = f"batch_transfer_sync_{operation.lower()}"
        self.call(batch, self.peer, ours, theirs, [size] * len(ours))

    def deregister(self) -> None:
        self.call("unregister_memory", self.pool.address)


class Ucxide(Library):
    """The Python package. Both lists are built and checked anew each time."""

    def __init__(self, options: argparse.Namespace, initiator: bool) -> None:
        self.ucxide = importlib.import_module("ucxide")
        self.context = self.ucxide.Context()
        self.worker = self.context.worker()

    def register(self, pool: Pool) -> object:
        self.size = pool.size
        self.region = self.context.register(pool.array, self.ucxide.Access.ReadWrite)
        return self.worker.address, self.region.key

    def connect(self, theirs: Any) -> None:
        address, self.key = theirs
        self.peer = self.worker.connect(address)

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        ours = self.ucxide.Blocks().push_pages(self.region, self.size, here)
        theirs = self.ucxide.Blocks().push_pages(self.key, self.size, there)
        (self.peer.put if operation == "WRITE" else self.peer.get)(ours, theirs)

    def deregister(self) -> None:
        self.region.deregister(10)


LIBRARIES: dict[str, type[Library]] = {"nixl": Nixl, "mooncake": Mooncake, "ucxide": Ucxide}
