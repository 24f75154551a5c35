import array
import ctypes
import mmap
import weakref

import ml_dtypes
import numpy as np
import pytest
import ucxide
from producers import CUDA, CudaInterface, Dlpack, Exchange, OldDlpack
from support import LONG, PATIENCE, eventually

VIEWS = {
    "transposed": lambda base: base.T,
    "reversed": lambda base: base[::-1, :, ::-1],
    "short runs": lambda base: base[:, 1::2, 3:9],
    "long runs": lambda base: base[::2, ::-3],
    "one item": lambda base: base[1, 2, 3, ...],
    "empty": lambda base: base[:, :0],
}


def cube():
    return np.arange(6 * 10 * 100, dtype=np.int32).reshape(6, 10, 100)


class OnlyDlpack:
    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


def test_any_buffer_is_used_in_place(pair):
    with mmap.mmap(-1, 8) as mapped:
        sinks = [bytearray(8), array.array("d", [0]), (ctypes.c_int * 2)(), mapped]
        for sink in [*sinks, memoryview(bytearray(16))[::2]]:
            pair.move(b"abcdefgh", sink)
            assert bytes(sink) == pair.bytes_of(sink) == b"abcdefgh"


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "M8[s]", complex, [("Ok", "f4")]]
)
def test_items_of_any_plain_type_move(pair, dtype):
    source = np.arange(12).astype(dtype)[::2]
    sink = np.zeros(6, dtype)
    pair.move(source, sink)
    assert np.array_equal(sink, source)


@pytest.mark.parametrize("wrap", [lambda view: view, OnlyDlpack], ids=["buffer", "dlpack"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_strided_array_moves_in_its_logical_order(pair, view, wrap):
    source = view(cube())
    assert pair.bytes_of(wrap(source)) == source.tobytes()

    sink, expected = np.zeros_like(cube()), np.zeros_like(cube())
    view(expected)[...] = source
    pair.move(source.tobytes(), wrap(view(sink)))
    assert np.array_equal(sink, expected)


def test_a_short_message_leaves_the_rest_of_a_strided_sink(pair):
    sink = np.full((3, 2), 9, np.uint8)
    pair.move(bytes([1, 2, 3, 4]), sink.T)
    assert sink.tolist() == [[1, 4], [2, 9], [3, 9]]


def test_a_host_array_may_have_more_runs_than_a_list_holds(pair):
    source = np.random.default_rng(1).integers(0, 256, (1100, 1000), dtype=np.uint8)
    assert pair.bytes_of(source.T) == source.T.tobytes()
    region, sink = pair.far.register(source, ucxide.Access.Read), np.zeros((1000, 1100), np.uint8)
    pair.out.get(sink.T, region.key)
    assert np.array_equal(sink.T, source)


def test_a_list_of_arrays_is_one_message(any_pair):
    first, second = np.zeros(3, np.uint8), np.zeros((2, 2), np.uint8)
    any_pair.move([b"ab", b"", bytearray(b"cdefg")], (first, second.T))
    assert (first.tobytes(), second.tobytes()) == (b"abc", b"dfeg")


@pytest.mark.parametrize("library", [Dlpack, OldDlpack, Exchange])
def test_dlpack_gives_offsets_strides_and_bfloat16_and_is_deleted_once(pair, library):
    memory = np.arange(13, dtype=np.uint16)
    tensor = library(memory.ctypes.data, (4, 3), (1, 4), dtype=(4, 16), offset=2)
    assert pair.bytes_of(tensor) == memory[1:].reshape(3, 4).T.tobytes()
    receive = pair.back.start_recv(1, tensor)
    assert tensor.loans == 1
    pair.out.send(1, bytes(24))
    receive.wait(PATIENCE)
    assert tensor.loans == 0 and not memory.any()


def test_packed_four_bit_items_take_half_a_byte(pair):
    memory = np.arange(4, dtype=np.uint8)
    assert pair.bytes_of(Dlpack(memory.ctypes.data, (5,), dtype=(17, 4))) == bytes([0, 1, 2])
    with pytest.raises(ucxide.InvalidInput, match="contiguous"):
        pair.out.send(1, Dlpack(memory.ctypes.data, (2,), (2,), dtype=(17, 4)))


def test_a_read_only_array_is_sent_but_refused_as_a_sink(pair):
    frozen = np.arange(4, dtype=np.uint8)
    frozen.flags.writeable = False
    copied = Dlpack(frozen.ctypes.data, (4,))
    copied.flags = 2
    for source in (frozen.tobytes(), frozen, OnlyDlpack(frozen), copied, [frozen]):
        assert pair.bytes_of(source) == bytes(range(4))
        with pytest.raises(ucxide.Forbidden, match="read-only"):
            pair.back.start_recv(1, source)
    assert copied.loans == 0


def test_what_cannot_be_moved_is_refused_with_its_reason(pair):
    memory = np.zeros(8, np.uint8)
    address = memory.ctypes.data
    future = Dlpack(address, (8,))
    future.version = (2, 0)
    for data, kind, reason in [
        ("text", TypeError, "not str"),
        ([1, 2], TypeError, "not int"),
        (np.array([None]), TypeError, "Python objects"),
        (np.zeros(1, [("a", "f4"), ("b", "O")]), TypeError, "Python objects"),
        (np.zeros(1, [("a", "M8[s]"), ("b", "O")]), TypeError, "Python objects"),
        (np.lib.stride_tricks.as_strided(memory, (2, 8), (0, 1)), ucxide.InvalidInput, "overlap"),
        (Dlpack(None, (8,)), ucxide.InvalidInput, "no memory"),
        (Dlpack(address, (1 << 40, 1 << 40)), ucxide.InvalidInput, "impossible shape"),
        (Dlpack(address, (8,), device=7), ucxide.Error, "type 7"),
        (future, ucxide.Error, "DLPack 2.0"),
        (Exchange(address, (8,), device=CUDA), ucxide.Error, "no GPU module claims"),
        (CudaInterface(address, (8,), mask=memory), TypeError, "mask"),
    ]:
        with pytest.raises(kind, match=reason):
            pair.back.start_recv(1, data)
    assert future.loans == 0 and pair.receiver.statistics["posted_receives"] == 0


def test_a_buffer_is_held_just_while_it_is_in_use(pair):
    sink = bytearray(4)
    receive = pair.back.start_recv(1, sink)
    with pytest.raises(BufferError):
        sink.clear()
    pair.out.send(1, b"abcd")
    receive.wait(PATIENCE)
    sink.clear()


def test_a_dropped_send_keeps_its_array_until_it_has_gone(any_pair):
    source = np.arange(LONG // 8)
    watch, sink = weakref.ref(source), np.zeros_like(source)
    any_pair.out.start_send(1, source)
    del source
    assert watch() is not None
    any_pair.back.recv(1, sink)
    assert np.array_equal(sink, np.arange(LONG // 8))
    # No further call is needed for the array to be freed.
    eventually(lambda: watch() is None)
