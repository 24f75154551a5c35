"""What the tests share."""

import contextlib
import re
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import ucxide

ROOT = Path(__file__).parents[3]
# The seconds after which something that should have happened never will.
PATIENCE = 120
# A message of this length stays with its sender until it is received.
LONG = 4 << 20


class Pair:
    """Two workers of separate contexts. `out` leads from the sender, and `back` to it."""

    def __init__(self, settings=None):
        self.near, self.far = ucxide.Context(settings), ucxide.Context(settings)
        self.sender = self.near.worker()
        self.receiver = self.far.worker(background_progress=True)
        with self.receiver.listen("127.0.0.1:0") as listener:
            self.out = self.sender.connect_to(listener.local_addr)
            self.back = listener.accept()

    def move(self, source, sink):
        send = self.out.start_send(1, source)
        message = self.back.start_recv(1, sink).wait(PATIENCE)
        send.wait(PATIENCE)
        return message

    def bytes_of(self, source):
        send = self.out.start_send(1, source)
        received, _ = self.back.recv_vec(1, 1 << 30)
        send.wait(PATIENCE)
        return received


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def beside(function):
    """Runs `function` on another thread, and waits for it."""
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    yield
    thread.join(PATIENCE)
    assert not thread.is_alive()


@contextlib.contextmanager
def child(source, *arguments, **options):
    """Another interpreter, which has imported `sys` and `ucxide`."""
    source = "import sys, ucxide\n" + textwrap.dedent(source)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-u", "-c", source, *arguments]
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(source, *arguments, **options):
    """What a child prints. It must succeed with no exception on any thread."""
    with child(source, *arguments, **options) as process:
        printed, complaints = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, complaints
    assert not re.search("Traceback|Exception|panicked", complaints), complaints
    return printed


def snippets(*, on_gpu):
    """The manual's code. The snippets that import torch need a GPU."""
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
    )
    return [block for block in blocks if on_gpu or "import torch" not in block]
