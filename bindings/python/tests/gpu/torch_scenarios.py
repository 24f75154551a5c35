"""Usage: torch_scenarios.py SCENARIO

Runs one scenario against a second process, which sends each tensor back plus one. It is a program
because PyTorch chooses its allocator once, from the environment.
"""

import contextlib
import os
import subprocess
import sys
import threading

import torch
import ucxide

PATIENCE = 120
# A short message, a long one, and one that spans several of an expandable segment's chunks.
COUNTS = [2, 1 << 18, 12 << 20]


def echo(address):
    peer = ucxide.Context().worker().connect_to(address)
    with contextlib.suppress(ucxide.Closed):
        while True:
            incoming = peer.recv_active(1)
            tensor = torch.empty(incoming.message.len // 4, dtype=torch.int32, device="cuda")
            incoming.recv(tensor)
            peer.send(2, tensor + 1)


def round_trip(peer, count, value):
    """Both tensors have a late write queued on the current stream, and nothing synchronises."""
    source, sink = (torch.zeros(count, dtype=torch.int32, device="cuda") for _ in range(2))
    torch.cuda._sleep(100_000_000)
    source.fill_(value)
    send = peer.start_send_active(1, b"", source)
    torch.cuda._sleep(400_000_000)
    sink.fill_(-1)
    peer.start_recv(2, sink).wait(PATIENCE)
    send.wait(PATIENCE)
    assert bool((sink == value + 1).all()), (count, value, sink)


def default_stream(peer):
    for value, count in enumerate(COUNTS * 2, start=1):
        round_trip(peer, count, value)


def side_stream(peer):
    with torch.cuda.stream(torch.cuda.Stream()):
        default_stream(peer)


def empty_cache(peer):
    """Freed addresses come back as other allocations, which the peer must map afresh."""
    for value, count in enumerate(COUNTS[1:] * 4, start=1):
        round_trip(peer, count, value)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_allocated() == 0


def graph_capture(peer):
    """In the global mode, any forbidden call on any thread would spoil the capture."""
    source = torch.full([COUNTS[1]], 5, dtype=torch.int32, device="cuda")
    sink, counter = torch.zeros_like(source), torch.zeros(1, device="cuda")
    graph, is_capturing, has_moved = torch.cuda.CUDAGraph(), threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(graph, capture_error_mode="global"):
            counter.add_(1)
            is_capturing.set()
            has_moved.wait(PATIENCE)
            counter.add_(1)

    thread = threading.Thread(target=capture, daemon=True)
    thread.start()
    assert is_capturing.wait(PATIENCE)
    send = peer.start_send_active(1, b"", source)
    peer.start_recv(2, sink).wait(PATIENCE)
    send.wait(PATIENCE)
    has_moved.set()
    thread.join()
    graph.replay()
    assert counter.item() == 2 and bool((sink == 6).all())


def main(scenario):
    listener = ucxide.Context().worker().listen("127.0.0.1:0")
    with subprocess.Popen([sys.executable, __file__, "echo", listener.local_addr]) as process:
        try:
            peer = listener.start_accept().wait(PATIENCE)
            globals()[scenario](peer)
            peer.close()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
    # Otherwise a run with expandable segments could pass on plain ones.
    tensor = torch.empty(1 << 20, device="cuda")
    memory = ucxide.Context().register(tensor, ucxide.Access.Local).memory
    assert ("vmm" in memory) == os.environ["PYTORCH_CUDA_ALLOC_CONF"].endswith("True"), memory


if __name__ == "__main__":
    echo(sys.argv[2]) if sys.argv[1] == "echo" else main(sys.argv[1])
