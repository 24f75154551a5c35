"""How each library moves a list of blocks, called as an inference server calls it."""

import argparse
import importlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]
Indexes = NDArray[np.int32]

# PyTorch packs shorter tensors together into one allocation.
OWN_ALLOCATION = 20 << 20


class Pool:
    """A KV cache: one allocation of blocks for each layer, in host memory or PyTorch's on the GPU.

    A list names the same blocks in every layer.
    """

    def __init__(self, blocks: Blocks, gpu: bool) -> None:
        _, self.count, self.size = blocks.shape
        self.gpu = gpu
        self.layers: list[Any] = [on_gpu(layer) if gpu else layer.copy() for layer in blocks]
        self.addresses: list[int] = [
            layer.data_ptr() if gpu else layer.ctypes.data for layer in self.layers
        ]

    def read(self) -> Blocks:
        return np.stack([layer.cpu().numpy() if self.gpu else layer for layer in self.layers])


def on_gpu(layer: Blocks) -> Any:
    import torch

    room = torch.empty(max(layer.size, OWN_ALLOCATION), dtype=torch.uint8, device="cuda")
    tensor = room[: layer.size].view(layer.shape).copy_(torch.from_numpy(layer))
    torch.cuda.synchronize()
    return tensor


def in_every_layer(starts: list[int] | range, offsets: NDArray[Any]) -> NDArray[Any]:
    """Each offset from each layer's start, layer by layer."""
    places: NDArray[Any] = np.add.outer(np.array(starts, offsets.dtype), offsets).ravel()
    return places


class Library(ABC):
    """One process's use of a library, with one pool at a time."""

    @abstractmethod
    def __init__(self, options: argparse.Namespace, initiator: bool) -> None: ...

    @abstractmethod
    def register(self, pool: Pool) -> object:
        """Gives what the other process needs to reach the pool."""

    @abstractmethod
    def connect(self, theirs: Any) -> None:
        """Takes what the other's `register` gave, and connects if the library has a call for that."""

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
        layers = [(address, pool.count * pool.size, 0, "") for address in pool.addresses]
        self.registered = self.agent.register_memory(layers, self.kind)
        return self.agent.get_agent_metadata(), pool.addresses

    def connect(self, theirs: Any) -> None:
        metadata, addresses = theirs
        self.peer = self.agent.add_remote_agent(metadata)
        self.agent.make_connection(self.peer)
        self.ours = self.describe("NIXL_INIT_AGENT", self.pool.addresses)
        self.theirs = self.describe(self.peer, addresses)

    def describe(self, owner: str, addresses: list[int]) -> Any:
        size = self.pool.size
        rows = [(start + i * size, size, 0) for start in addresses for i in range(self.pool.count)]
        return self.agent.prep_xfer_dlist(owner, rows, self.kind)

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        firsts = range(0, len(self.pool.layers) * self.pool.count, self.pool.count)
        here, there = in_every_layer(firsts, here), in_every_layer(firsts, there)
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
        for address in pool.addresses:
            self.call("register_memory", address, pool.count * pool.size)
        return f"127.0.0.1:{self.engine.get_rpc_port()}", pool.addresses

    def connect(self, theirs: Any) -> None:
        self.peer, self.their_addresses = theirs

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        size = self.pool.size
        ours = in_every_layer(self.pool.addresses, here.astype(np.int64) * size).tolist()
        theirs = in_every_layer(self.their_addresses, there.astype(np.int64) * size).tolist()
        batch = f"batch_transfer_sync_{operation.lower()}"
        self.call(batch, self.peer, ours, theirs, [size] * len(ours))

    def deregister(self) -> None:
        for address in self.pool.addresses:
            self.call("unregister_memory", address)


class Ucxide(Library):
    """The Python package. Both lists are built and checked anew each time."""

    def __init__(self, options: argparse.Namespace, initiator: bool) -> None:
        self.ucxide = importlib.import_module("ucxide")
        self.context = self.ucxide.Context()
        self.worker = self.context.worker()

    def register(self, pool: Pool) -> object:
        self.size = pool.size
        access = self.ucxide.Access.ReadWrite
        self.regions = [self.context.register(layer, access) for layer in pool.layers]
        return self.worker.address, [region.key for region in self.regions]

    def connect(self, theirs: Any) -> None:
        address, self.keys = theirs
        self.peer = self.worker.connect(address)
        self.peer.flush()

    def move(self, operation: str, here: Indexes, there: Indexes) -> None:
        ours, theirs = self.ucxide.Blocks(), self.ucxide.Blocks()
        for region, key in zip(self.regions, self.keys, strict=True):
            ours.push_pages(region, self.size, here)
            theirs.push_pages(key, self.size, there)
        (self.peer.put if operation == "WRITE" else self.peer.get)(ours, theirs)

    def deregister(self) -> None:
        for region in self.regions:
            region.deregister(10)


LIBRARIES: dict[str, type[Library]] = {"nixl": Nixl, "mooncake": Mooncake, "ucxide": Ucxide}
