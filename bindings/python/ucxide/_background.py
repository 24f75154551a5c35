"""What the extension leaves to Python: logging, releasing buffers, and finishing at exit.

The library's threads never take the interpreter's lock. They queue log records and the buffers of
dropped requests, and write to a pipe on which one daemon thread sleeps.
"""

import atexit
import contextlib
import logging
import os
import threading
import time
import traceback

from . import _native

_logger = logging.getLogger("ucxide")


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="ucxide-background", daemon=True)
        self._reader, self._writer = os.pipe()
        self._is_stopping = False
        os.set_blocking(self._writer, False)
        _native.set_doorbell(self._writer)

    def run(self) -> None:
        while not self._is_stopping:
            _deliver()
            os.read(self._reader, 4096)

    def stop(self) -> None:
        self._is_stopping = True
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b"\0")
        if self.is_alive():
            self.join()


_thread: _Thread | None = None
_starting = threading.Lock()


def start() -> None:
    """Runs before each context is made."""
    global _thread
    _native.set_log_level(_logger.getEffectiveLevel())
    with _starting:
        if _thread is None:
            _thread = _Thread()
            # No thread can start once the interpreter is exiting.
            with contextlib.suppress(RuntimeError):
                _thread.start()


def _deliver() -> None:
    _native.release_buffers()
    for level, text in _native.take_log_records():
        try:
            _logger.log(level, "%s", text)
        except Exception:  # noqa: BLE001
            # A faulty filter or handler must not end the thread.
            traceback.print_exc()


def _finish() -> None:
    """Lets what was sent arrive, since the interpreter need not free the workers that are left."""
    began = time.monotonic()
    flushes = [(peer, peer.start_flush(), limit) for peer, limit in _native.open_endpoints()]
    try:
        for _, flush, limit in flushes:
            flush.wait_for(began + limit - time.monotonic())
    finally:
        for peer, flush, _ in flushes:
            if not flush.test():
                peer.abort()
        if _thread is not None:
            _thread.stop()
        _deliver()


def _forget_parent() -> None:
    global _thread, _starting
    _thread, _starting = None, threading.Lock()
    _native.set_doorbell(-1)
    _native.take_log_records()


atexit.register(_finish)
os.register_at_fork(after_in_child=_forget_parent)
