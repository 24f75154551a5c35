"""Awaiting requests. Each event loop sleeps on one descriptor, which names those that have ended."""

import asyncio
import contextlib
import itertools
import sys
import weakref
from collections.abc import Generator
from typing import Any, TypeVar

from ._errors import Error, Truncated
from ._native import Completions, Request

T = TypeVar("T")

# One await in this many gives the loop a turn, so that a stream of messages starves no other task.
_AWAITS_PER_TURN = 128
_awaits = itertools.count(1)


class _Reactor:
    """One loop's sleeping tasks. It holds no reference to the loop, and so ends with it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.completions = Completions()
        self.sleepers: dict[int, list[asyncio.Future[None]]] = {}
        loop.add_reader(self.completions.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        for token in self.completions.take():
            self.wake(token)

    def wake(self, token: int) -> None:
        for future in self.sleepers.get(token, ()):
            if not future.done():
                future.set_result(None)


_reactors: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Reactor]
_reactors = weakref.WeakKeyDictionary()


def wait(request: Request[T]) -> Generator[Any, None, T]:
    """`Request.__await__`."""
    try:
        if not next(_awaits) % _AWAITS_PER_TURN:
            yield
        if not request.test():
            yield from _until_ended(request)
    except asyncio.CancelledError as cancellation:
        if not request._takes:
            raise
        request.cancel()
        while not request.test():
            with contextlib.suppress(asyncio.CancelledError):
                yield from _until_ended(request)
        if not _has_consumed_a_message(request):
            raise
        _cancel_at_next_await(*cancellation.args[:1])
    return request.wait()


def _until_ended(request: Request[Any]) -> Generator[Any, None, None]:
    loop, token = asyncio.get_running_loop(), id(request)
    reactor = _reactors.get(loop) or _reactors.setdefault(loop, _Reactor(loop))
    while not request._poll(reactor.completions, token):
        future = loop.create_future()
        sleepers = reactor.sleepers.setdefault(token, [])
        sleepers.append(future)
        try:
            yield from future
        finally:
            sleepers.remove(future)
            if not sleepers:
                del reactor.sleepers[token]
    reactor.wake(token)


def _has_consumed_a_message(request: Request[Any]) -> bool:
    try:
        request.wait()
    except Error as error:
        return isinstance(error, Truncated)
    return True


def _cancel_at_next_await(reason: Any = None) -> None:
    """Repeats the current task's cancellation, once the task has had its message."""
    task = asyncio.current_task()
    if task is None:
        return
    if sys.version_info < (3, 11):
        task.get_loop().call_soon(task.cancel, reason)
    else:
        requested = task.cancelling()

        def repeat() -> None:
            # `asyncio.timeout` withdraws its request when its block is left. It also counts the
            # requests to tell its own from others', so this one must not add to them.
            if task.cancelling() >= requested > 0 and task.cancel(reason):
                task.uncancel()

        task.get_loop().call_soon(repeat)
