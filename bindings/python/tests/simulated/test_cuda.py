"""GPU arrays on the simulated CUDA driver, whose memory the CPU cannot touch."""

import ctypes as c
import gc
import os
import sys
import types

import pytest
import ucxide
from producers import CUDA, CudaInterface, Dlpack, Exchange, OldDlpack, capsule
from support import PATIENCE
from ucxide import Access, After, Blocks

pytestmark = pytest.mark.skipif(
    "UCXIDE_SIM_CUDA" not in os.environ,
    reason="needs the simulated driver: cargo xtask test python",
)

LENGTH = 4096


class Driver:
    def __init__(self):
        self.library, context = c.CDLL("libcuda.so.1"), c.c_size_t()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        self.call("cuCtxSetCurrent", context.value)

    def call(self, name, *arguments):
        widened = [c.c_size_t(it) if isinstance(it, int) else it for it in arguments]
        assert getattr(self.library, name)(*widened) == 0, name

    def make(self, name, *arguments):
        made = c.c_size_t()
        self.call(name, c.byref(made), *arguments)
        return made.value

    def allocate(self, contents=bytes(LENGTH)):
        address = self.make("cuMemAlloc_v2", len(contents))
        self.call("cuMemcpyHtoD_v2", address, contents, len(contents))
        self.call("cuStreamSynchronize", 0)
        return address

    def read(self, address, length=LENGTH):
        contents = c.create_string_buffer(length)
        self.call("cuMemcpyDtoH_v2", contents, address, length)
        return contents.raw


class Stream:
    """A side stream, whose work does not start until `open` is called."""

    def __init__(self, driver, handle=None):
        self.driver = driver
        self.handle = driver.make("cuStreamCreate", 1) if handle is None else handle
        self.libc, self.semaphore = c.CDLL(None), (c.c_uint64 * 8)()
        self.libc.sem_init(self.semaphore, 0, 0)
        self.shut()

    def shut(self):
        self.driver.call("cuLaunchHostFunc", self.handle, self.libc.sem_wait, self.semaphore)

    def fill(self, address, value):
        self.driver.call("cuMemsetD8Async", address, value, LENGTH, self.handle)

    def event(self):
        event = self.driver.make("cuEventCreate", 2)
        self.driver.call("cuEventRecord", event, self.handle)
        return event

    def open(self):
        self.libc.sem_post(self.semaphore)
        self.driver.call("cuStreamSynchronize", self.handle)


@pytest.fixture(scope="module")
def driver():
    return Driver()


@pytest.fixture
def stream(driver, monkeypatch):
    # Freeing an earlier test's worker would wait for this stream.
    gc.disable()
    stream = Stream(driver)
    monkeypatch.setattr(Exchange, "current_stream", stream.handle)
    yield stream
    stream.open()
    gc.enable()


def by_table(address, stream, monkeypatch):
    return Exchange(address, (LENGTH,), device=CUDA)


def by_interface(address, stream, monkeypatch):
    return CudaInterface(address, (LENGTH,), stream=stream.handle)


def by_dlpack(address, stream, monkeypatch, library=Dlpack):
    def make_it_wait(consumers):
        assert consumers == 1
        stream.driver.call("cuStreamWaitEvent", consumers, stream.event(), 0)

    array = library(address, (LENGTH,), device=CUDA)
    array.on_export = make_it_wait
    return array


def by_old_dlpack(address, stream, monkeypatch):
    return by_dlpack(address, stream, monkeypatch, OldDlpack)


def by_old_torch(address, stream, monkeypatch):
    """PyTorch before it had the table, whose `__dlpack__` would hold up the default stream."""

    class Tensor(Dlpack):
        is_cuda, __dlpack__ = True, None

        def detach(self):
            return self

    def to_dlpack(tensor):
        return capsule(tensor.export(versioned=False), b"dltensor", None)

    space = types.SimpleNamespace
    cuda = space(current_stream=lambda device: space(cuda_stream=stream.handle))
    torch = space(Tensor=Tensor, cuda=cuda, utils=space(dlpack=space(to_dlpack=to_dlpack)))
    monkeypatch.setitem(sys.modules, "torch", torch)
    return Tensor(address, (LENGTH,), device=CUDA)


@pytest.fixture(params=[by_table, by_interface, by_dlpack, by_old_dlpack, by_old_torch])
def array_at(request, stream, monkeypatch):
    """Makes an array whose library has `stream` as its current one."""
    return lambda address: request.param(address, stream, monkeypatch)


def test_a_send_starts_after_the_current_streams_work(pair, driver, stream, array_at):
    address, sink = driver.allocate(), bytearray(LENGTH)
    stream.fill(address, 7)
    send, receive = pair.out.start_send(1, array_at(address)), pair.back.start_recv(1, sink)
    assert not receive.wait_for(0.05)
    stream.open()
    receive.wait(PATIENCE)
    send.wait(PATIENCE)
    assert sink == b"\7" * LENGTH


def test_a_receive_is_not_overwritten_by_earlier_work(pair, driver, stream, array_at):
    address = driver.allocate()
    stream.fill(address, 7)
    receive = pair.back.start_recv(1, array_at(address))
    send = pair.out.start_send(1, b"\1" * LENGTH)
    assert not receive.wait_for(0.05)
    stream.open()
    receive.wait(PATIENCE)
    send.wait(PATIENCE)
    assert driver.read(address) == b"\1" * LENGTH


@pytest.mark.parametrize("form", ["region", "blocks"])
def test_registered_memory_follows_the_stream_of_each_transfer(
    pair, driver, stream, array_at, form
):
    address, theirs = driver.allocate(), bytearray(LENGTH)
    stream.open()
    ours = pair.near.register(array_at(address), Access.Local)
    target = pair.far.register(theirs, Access.Write)
    assert ours.memory == "cuda:0"

    stream.shut()
    stream.fill(address, 7)
    data = ours if form == "region" else Blocks().push_pages(ours, LENGTH // 2, [1, 0])
    put = pair.out.start_put(data, target.key)
    assert not put.wait_for(0.05)
    stream.open()
    put.wait(PATIENCE)
    assert theirs == b"\7" * LENGTH


@pytest.mark.parametrize("named", ["stream", "event"])
def test_after_names_the_work_for_any_data(pair, driver, stream, named):
    address = driver.allocate()
    stream.fill(address, 7)
    handle = stream.handle if named == "stream" else stream.event()
    after, sink = getattr(After, named), bytearray(LENGTH)
    host = pair.back.start_send(2, after("cuda", handle, b"ready"))
    send = pair.out.start_send(1, after("cuda", handle, CudaInterface(address, (LENGTH,))))
    receive = pair.back.start_recv(1, sink)
    assert not receive.wait_for(0.05) and not host.test()
    stream.open()
    for request in (receive, send, host):
        request.wait(PATIENCE)
    assert sink == b"\7" * LENGTH


def test_an_array_that_names_no_stream_follows_the_default_one(pair, driver, stream):
    address = driver.allocate(bytes(LENGTH))
    array = CudaInterface(address, (LENGTH,))
    assert pair.bytes_of(array) == bytes(LENGTH)
    default = Stream(driver, handle=0)
    default.fill(address, 7)
    sink = bytearray(LENGTH)
    send, receive = pair.out.start_send(1, array), pair.back.start_recv(1, sink)
    has_overtaken = receive.wait_for(0.05)
    default.open()
    send.wait(), receive.wait()
    assert not has_overtaken and sink == bytes([7]) * LENGTH


def test_after_replaces_the_current_stream(pair, driver, stream):
    array = Exchange(driver.allocate(b"abcd"), (4,), device=CUDA)
    idle = driver.make("cuStreamCreate", 1)
    assert pair.bytes_of(After.stream("cuda", idle, array)) == b"abcd"


def test_strided_gpu_arrays_and_lists_move_in_logical_order(any_pair, driver):
    source, sink = driver.allocate(b"abcdef"), driver.allocate(b"......")
    transposed = CudaInterface(source, (3, 2), (1, 3))
    assert any_pair.bytes_of(transposed) == b"adbecf"
    any_pair.move(transposed, Exchange(sink + 5, (6,), (-1,), device=CUDA))
    assert driver.read(sink, 6) == b"fcebda"
    assert any_pair.bytes_of([CudaInterface(sink, (2,)), CudaInterface(source, (1,))]) == b"fca"


def test_a_gpu_array_with_too_many_runs_is_sent_as_its_librarys_copy(pair, driver):
    count = (1 << 20) + 1
    array = CudaInterface(driver.allocate(b"ab" * count), (count,), (2,))
    with pytest.raises(ucxide.Error, match="use a contiguous array"):
        pair.back.start_recv(1, array)
    array.copy = lambda: CudaInterface(driver.allocate(b"a" * count), (count,))
    assert pair.bytes_of(array) == b"a" * count


def test_what_a_gpu_array_does_not_allow_is_refused(pair, driver, stream):
    address = driver.allocate()
    region = pair.near.register(CudaInterface(address, (LENGTH,)), Access.Local)
    with pytest.raises(ucxide.Forbidden, match="read-only"):
        pair.back.start_recv(1, CudaInterface(address, (4,), read_only=True))
    immutable = type("ArrayImpl", (OldDlpack,), {"__module__": "jaxlib._jax", "on_export": id})
    with pytest.raises(ucxide.Forbidden, match="read-only"):
        pair.back.start_recv(1, immutable(address, (4,), device=CUDA))
    with pytest.raises(ucxide.InvalidInput, match="not cuda memory"):
        pair.out.send(1, CudaInterface(address, (1 << 30,)))
    with pytest.raises(ucxide.InvalidInput, match="different current streams"):
        pair.out.send(1, [CudaInterface(address, (4,), stream=it) for it in (1, stream.handle)])
    with pytest.raises(ucxide.InvalidInput, match="one memory type"):
        pair.out.send(1, [CudaInterface(address, (4,)), b"host"])
    with pytest.raises(ucxide.InvalidInput, match="on a GPU"):
        Blocks().push_pages(region, 1, immutable(address, (4,), device=CUDA))
    with pytest.raises(ucxide.InvalidInput, match="cuda"):
        After.stream("host", 0, b"")
