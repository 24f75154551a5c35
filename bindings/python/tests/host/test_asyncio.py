import asyncio
import contextlib
import gc
import os
import selectors
import sys
import time
import weakref

import pytest
import ucxide
from support import LONG, PATIENCE, beside, eventually


async def until_posted(worker, count=1):
    """Also lets the tasks that have been made get as far as their first sleep."""
    for _ in range(3):
        await asyncio.sleep(0)
    assert worker.statistics["posted_receives"] == count


def test_tasks_connect_accept_and_exchange():
    async def serve(listener):
        client = await listener.start_accept()
        with contextlib.suppress(ucxide.Closed):
            while True:
                incoming = await client.start_recv_any_active()
                payload, message = await incoming.start_recv_vec(LONG)
                await client.start_send(message.tag, payload[::-1])

    async def call(peer, number):
        payload, reply = os.urandom(8**number), bytearray(8**number)
        await peer.start_send_active(number, b"", payload)
        await peer.start_recv(number, reply)
        return reply == payload[::-1]

    async def main():
        context = ucxide.Context()
        listener = context.worker().listen("127.0.0.1:0")
        server = asyncio.create_task(serve(listener))
        peer = await context.worker().start_connect_to(listener.local_addr)
        assert all(await asyncio.gather(*(call(peer, number) for number in range(8))))
        await peer.start_close()
        await server

    asyncio.run(main())


def test_a_loop_sleeps_with_no_time_limit_until_the_message_comes(pair):
    class Selector(selectors.DefaultSelector):
        is_asleep = False

        def select(self, timeout=None):
            self.is_asleep |= timeout is None
            return super().select(timeout)

    def send_once_it_sleeps():
        eventually(lambda: selector.is_asleep)
        pair.out.send(1, b"ok")

    selector = Selector()
    with (
        contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop,
        beside(send_once_it_sleeps),
    ):
        assert loop.run_until_complete(pair.back.start_recv(1, bytearray(2))).len == 2


def test_several_tasks_and_a_thread_get_one_requests_result(pair):
    async def main():
        receive = pair.back.start_recv(1, bytearray(2))
        tasks = [asyncio.ensure_future(receive) for _ in range(3)]
        await until_posted(pair.receiver)
        assert not await asyncio.to_thread(receive.wait_for, 0.01)
        pair.out.send(1, b"ok")
        assert await asyncio.gather(*tasks) == [receive.wait()] * 3

    asyncio.run(main())


def test_cancelling_a_task_withdraws_its_receive(pair):
    async def main():
        task = asyncio.ensure_future(pair.back.start_recv(1, bytearray(2)))
        await until_posted(pair.receiver)
        task.cancel()
        # The traceback still holds the request.
        with pytest.raises(asyncio.CancelledError) as _caught:
            await task
        assert pair.bytes_of(b"ok") == b"ok"

    asyncio.run(main())


@pytest.mark.parametrize("length", [1, LONG])
def test_a_task_that_is_cancelled_too_late_gets_its_message_and_then_ends(pair, length):
    async def serve(received):
        while True:
            received.append((await pair.back.start_recv(1, bytearray(length))).len)

    async def main():
        received = []
        task = asyncio.create_task(serve(received))
        await until_posted(pair.receiver)
        pair.out.send_sync(1, bytes(length))
        task.cancel("stop")
        await asyncio.wait([task])
        assert task.cancelled() and received == [length]
        assert pair.receiver.statistics["posted_receives"] == 0

    asyncio.run(main())


def test_no_message_is_lost_to_time_outs(pair):
    async def receive():
        sink = bytearray(2)
        await pair.back.start_recv(1, sink)
        return int.from_bytes(sink, "big")

    def deliver(number):
        pair.out.send(1, number.to_bytes(2, "big"))
        pair.out.flush()

    async def in_a_block():
        async with asyncio.timeout(0):
            return await receive()

    async def main():
        loop, received = asyncio.get_running_loop(), []
        forms = [lambda: asyncio.wait_for(receive(), 1e-6)]
        forms += [in_a_block] * (sys.version_info >= (3, 11))
        for number in range(200):
            # It is sent from 0 to 3 turns of the loop after the receive begins.
            loop.call_soon(*[loop.call_soon] * (number % 4), deliver, number)
            deadline = time.monotonic() + PATIENCE
            while len(received) == number:
                assert time.monotonic() < deadline, f"message {number} is lost"
                with contextlib.suppress(asyncio.TimeoutError):
                    received.append(await forms[number // 4 % len(forms)]())
            # No cancellation is left over.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        assert received == list(range(200))

    asyncio.run(main())


def test_a_shield_keeps_the_request_and_a_cancelled_send_goes_on(pair):
    async def main():
        receive = pair.back.start_recv(1, bytearray(2))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.shield(receive), 0.01)
        pair.out.send(1, b"ok")
        assert (await receive).len == 2

        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pair.out.start_send(1, bytes(LONG)), 0.01)
        assert (await pair.back.start_recv(1, bytearray(LONG))).len == LONG

    asyncio.run(main())


def test_requests_that_are_always_ready_let_other_tasks_run(pair):
    async def main():
        ready, other = pair.out.start_send(1, b""), asyncio.create_task(asyncio.sleep(0))
        ready.wait(PATIENCE)
        for _ in range(1000):
            await ready
        assert other.done()

    asyncio.run(main())


def test_a_loop_that_has_ended_is_freed(pair):
    async def main():
        task = asyncio.ensure_future(pair.back.start_recv(1, bytearray(1)))
        await until_posted(pair.receiver)
        pair.out.send(1, b"x")
        await task
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    assert loop() is None
