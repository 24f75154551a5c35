"""Two ranks of mpi4py exchange CuPy arrays.

Arrays are only uploaded and downloaded, so that CuPy needs no compiler. All are contiguous, since
an Open MPI that was built without CUDA packs other types on the CPU.
"""

import itertools
import unittest

import cupy
import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, PEER = WORLD.rank, 1 - WORLD.rank
SIZES = [1, 8, 1000, 65536, (1 << 20) + 3, 32 << 20]


def contents(sender, size):
    return np.random.default_rng([sender, size]).integers(1, 256, size, dtype=np.uint8)


def on_gpu(array):
    uploaded = cupy.asarray(array)
    cupy.cuda.Device().synchronize()
    return uploaded


def on_host(array):
    return array


class Arrays(unittest.TestCase):
    def assert_from(self, sender, array):
        self.assertTrue(np.array_equal(cupy.asnumpy(array), contents(sender, array.size)))

    def test_arrays_move_between_any_two_memories(self):
        places = [(on_gpu, on_gpu), (on_gpu, on_host), (on_host, on_gpu)]
        for size, (source, sink) in itertools.product(SIZES, places):
            sent, received = source(contents(RANK, size)), sink(np.zeros(size, np.uint8))
            WORLD.Sendrecv(sent, PEER, recvbuf=received, source=PEER)
            self.assert_from(PEER, received)

    def test_arrays_that_arrive_early_are_received_in_any_order(self):
        sent = [on_gpu(contents(RANK, size)) for size in SIZES]
        received = [on_gpu(np.zeros(size, np.uint8)) for size in SIZES]
        sends = [WORLD.Isend(array, PEER, tag) for tag, array in enumerate(sent)]
        WORLD.Probe(PEER, len(SIZES) - 1)
        for tag, array in reversed(list(enumerate(received))):
            WORLD.Recv(array, PEER, tag)
            self.assert_from(PEER, array)
        MPI.Request.Waitall(sends)

    def test_an_array_is_broadcast(self):
        for size in SIZES:
            array = on_gpu(contents(RANK, size))
            WORLD.Bcast(array, root=0)
            self.assert_from(0, array)

    def test_a_freed_address_can_hold_another_array(self):
        for turn in range(4):
            size = (4 << 20) + turn
            sent, received = on_gpu(contents(RANK, size)), on_gpu(np.zeros(size, np.uint8))
            WORLD.Sendrecv(sent, PEER, recvbuf=received, source=PEER)
            self.assert_from(PEER, received)
            del sent, received
            cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    # A rank that has failed must not leave the other waiting.
    if not unittest.main(exit=False, failfast=True).result.wasSuccessful():
        WORLD.Abort(1)
