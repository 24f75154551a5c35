"""NIXL moves shuffled lists of blocks between two processes, as vLLM and SGLang have it do."""

import multiprocessing
import os
import signal
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nixl_cu13 as nixl
import numpy as np

# NIXL shares a list among its posting threads only if it is longer than 1,024 blocks.
BLOCKS, SIZE = 6000, 1000
PATIENCE = 60
PEER_LOSS = (nixl._bindings.nixlRemoteDisconnectError, nixl._bindings.nixlBackendError)


def contents(seed):
    return np.random.default_rng(seed).integers(0, 256, (BLOCKS, SIZE), dtype=np.uint8)


def poll(what, attempt):
    deadline = time.monotonic() + PATIENCE
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.001)
    return result


class Side:
    """An agent with one registered pool of blocks."""

    def __init__(self, name, seed, **config):
        self.pool = contents(seed)
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(**config))
        self.agent.register_memory([(self.pool.ctypes.data, self.pool.nbytes, 0, "")], "DRAM")

    def blocks(self, owner, base):
        return self.agent.prep_xfer_dlist(
            owner, [(base + i * SIZE, SIZE, 0) for i in range(BLOCKS)], "DRAM"
        )


def serve(name, pipe, progress_thread):
    """The target. It answers each notification with the pool as it was when that arrived."""
    side = Side(name, 2, enable_prog_thread=progress_thread)
    pipe.send((side.agent.get_agent_metadata(), side.pool.ctypes.data))
    while not pipe.poll(0.001):
        for note in side.agent.get_new_notifs().get("initiator", []):
            pipe.send((note, side.pool.copy()))


class Target:
    """The initiator's view of a target."""

    def __init__(self, test, side, name="target", progress_thread=True):
        spawn = multiprocessing.get_context("spawn")
        self.pipe, theirs = spawn.Pipe()
        self.process = spawn.Process(target=serve, args=(name, theirs, progress_thread))
        self.process.start()
        theirs.close()
        test.addCleanup(self.kill)
        metadata, base = self.pipe.recv()
        self.agent = side.agent
        self.name = self.agent.add_remote_agent(metadata)
        self.ours = side.blocks("NIXL_INIT_AGENT", side.pool.ctypes.data)
        self.theirs = side.blocks(self.name, base)

    def move(self, operation, here, there, note=b""):
        handle = self.agent.make_prepped_xfer(operation, self.ours, here, self.theirs, there, note)
        try:
            if self.agent.transfer(handle) != "DONE":
                poll(operation, lambda: self.agent.check_xfer_state(handle) == "DONE")
        finally:
            handle.release()

    def notified(self):
        # Without a progress thread, a notification leaves only when the agent is called.
        poll("a notification", lambda: self.agent.get_new_notifs() or self.pipe.poll())
        return self.pipe.recv()

    def finish(self):
        self.pipe.send("finish")
        self.process.join(PATIENCE)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.process.join()


def shuffled(seed, count):
    return np.random.default_rng(seed).permutation(BLOCKS)[:count].astype(np.int32)


class Lists(unittest.TestCase):
    def read_and_write(self, progress_thread=True, **config):
        side = Side("initiator", 1, enable_prog_thread=progress_thread, **config)
        target = Target(self, side, progress_thread=progress_thread)
        ours, theirs = contents(1), contents(2)
        for count in [1, 30, 4096]:
            here, there = shuffled(count, count), shuffled(count + 1, count)
            target.move("READ", here, there, b"read")
            ours[here] = theirs[there]
            np.testing.assert_array_equal(side.pool, ours)
            self.assertEqual(target.notified()[0], b"read")

            here, there = shuffled(count + 2, count), shuffled(count + 3, count)
            target.move("WRITE", here, there, b"written")
            theirs[there] = ours[here]
            note, pool = target.notified()
            self.assertEqual(note, b"written")
            np.testing.assert_array_equal(pool, theirs)
        self.assertEqual(target.finish(), 0)

    def test_blocks_arrive_before_their_notification(self):
        self.read_and_write()

    def test_agents_need_no_progress_thread(self):
        self.read_and_write(progress_thread=False)

    def test_posting_threads_share_a_list(self):
        self.read_and_write(num_threads=4)

    @mock.patch.dict(os.environ, NIXL_UCX_SGL_ENABLE="1")
    def test_a_write_can_be_one_scatter_gather_call(self):
        self.read_and_write()

    def test_the_threads_of_an_application_share_an_agent(self):
        side = Side("initiator", 1, sync_mode=nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW)
        target = Target(self, side)
        here, there = shuffled(1, 4000).reshape(40, -1), shuffled(2, 4000).reshape(40, -1)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(target.move, ["READ", "WRITE"] * 20, here, there))
        side.agent.send_notif(target.name, b"done")
        ours, theirs = contents(1), contents(2)
        ours[here[::2]] = theirs[there[::2]]
        theirs[there[1::2]] = ours[here[1::2]]
        np.testing.assert_array_equal(side.pool, ours)
        np.testing.assert_array_equal(target.notified()[1], theirs)
        self.assertEqual(target.finish(), 0)

    def test_a_long_notification_arrives_whole(self):
        side = Side("initiator", 1)
        target = Target(self, side)
        note = contents(3)[:300].tobytes()
        side.agent.send_notif(target.name, note)
        self.assertTrue(target.notified()[0] == note)
        self.assertEqual(target.finish(), 0)


class KilledPeer(unittest.TestCase):
    def setUp(self):
        self.side = Side("initiator", 1)
        self.addCleanup(delattr, self, "side")
        self.blocks = shuffled(1, 500)

    def connected(self, name):
        target = Target(self, self.side, name)
        target.move("READ", self.blocks, self.blocks)
        np.testing.assert_array_equal(self.side.pool[self.blocks], contents(2)[self.blocks])
        return target

    def test_the_next_list_fails_and_another_peer_still_serves(self):
        for operation in ["READ", "WRITE"]:
            target = self.connected(operation)
            target.kill()
            with self.assertRaises(PEER_LOSS):
                target.move(operation, self.blocks, self.blocks)
        self.assertEqual(self.connected("last").finish(), 0)

    def test_a_list_in_flight_fails(self):
        for operation in ["READ", "WRITE"]:
            target = self.connected(operation)
            # A stopped peer holds up whatever needs its help, and other lists go on until it dies.
            os.kill(target.process.pid, signal.SIGSTOP)
            threading.Timer(0.2, target.process.kill).start()
            deadline = time.monotonic() + PATIENCE
            with self.assertRaises(PEER_LOSS):
                while time.monotonic() < deadline:
                    target.move(operation, self.blocks, self.blocks)


if __name__ == "__main__":
    unittest.main()
