import pickle
import weakref

import numpy as np
import pytest
import ucxide
from producers import Exchange
from support import PATIENCE, eventually
from ucxide import Access, Blocks, RemoteKey, Target

PAGE = 64


def test_put_and_get_reach_a_region_by_a_pickled_key(any_pair):
    theirs = np.zeros(16, np.uint8)
    region = any_pair.far.register(theirs, Access.ReadWrite)
    key = pickle.loads(pickle.dumps(region.key))
    assert {key, RemoteKey.from_bytes(bytes(key)), RemoteKey(str(key))} == {region.key}
    assert (key.len, key.access, region.memory) == (16, Access.ReadWrite, "heap")

    put = any_pair.out.start_put(b"abcd", key.at(4))
    any_pair.out.fence()
    ours = bytearray(8)
    any_pair.out.get(ours, key)
    put.wait(PATIENCE)
    assert ours == theirs[:8].tobytes() == b"\0\0\0\0abcd"


def test_pages_move_as_one_list_and_then_notify(any_pair):
    ours = np.random.default_rng(1).integers(1, 256, (8192, PAGE), dtype=np.uint8)
    theirs = np.zeros_like(ours)
    source, sink = (np.random.default_rng(seed).permutation(8192)[:4096] for seed in (2, 3))
    region = any_pair.far.register(theirs, Access.Write)
    local = Blocks().push_pages(any_pair.near.register(ours, Access.Local), PAGE, source)
    remote = Blocks().push_pages(region.key, PAGE, sink)

    put = any_pair.out.start_put(local, Target(remote).notify(7, b"request 17"))
    assert any_pair.back.recv_active(7).recv_vec(10)[0] == b"request 17"
    assert np.array_equal(theirs[sink], ours[source])
    assert np.count_nonzero(theirs) == local.len == 4096 * PAGE
    put.wait(PATIENCE)


def test_pages_come_as_any_integers(pair):
    region = pair.near.register(np.arange(100, dtype=np.uint8), Access.Local)
    wide = np.array([9, 2, 3])
    forms = [wide.astype(code) for code in ["i1", "u1", "i2", "u2", "i4", "u4", "u8", ">i4"]]
    forms += [[9, 2, 3], iter(wide), np.array([3, 0, 2, 0, 9])[::-2]]
    for pages in [*forms, DlpackIntegers(wide.ctypes.data, (3,), dtype=(0, 64))]:
        blocks = Blocks().push_pages(region, 2, pages)
        assert (blocks.count, list(pair.bytes_of(blocks))) == (2, [18, 19, 4, 5, 6, 7])


class DlpackIntegers(Exchange):
    __dlpack__ = None


def test_blocks_and_regions_are_the_data_of_messages(pair):
    memory = np.zeros(8, np.uint8)
    region = pair.far.register(memory, Access.Local)
    pair.move(b"abcd", Blocks().push_strided(region, 0, 1, 2, 3).push(region, 7, 1))
    assert pair.bytes_of(region) == b"a\0b\0c\0\0d"


def test_a_bad_list_is_refused_and_left_as_it_was(pair):
    region = pair.near.register(bytearray(4 * PAGE), Access.Read)
    blocks = Blocks().push_pages(region, PAGE, [0])
    for pages, kind, reason in [
        (np.array([1, 4]), ucxide.InvalidInput, "region"),
        (np.array([1, -1], np.int8), ucxide.InvalidInput, "negative"),
        ([-1], ucxide.InvalidInput, "negative"),
        (np.array([1.0]), TypeError, "integer"),
    ]:
        with pytest.raises(kind, match=reason):
            blocks.push_pages(region, PAGE, pages)
    with pytest.raises(ucxide.InvalidInput, match="not of both"):
        blocks.push(region.key, 0, 1)
    with pytest.raises(ucxide.InvalidInput, match="needs blocks of keys"):
        pair.out.put(bytes(PAGE), blocks)
    with pytest.raises(ucxide.InvalidInput, match="needs blocks of regions"):
        pair.out.send(1, Blocks().push(region.key, 0, 1))
    assert blocks.len == PAGE


def test_rights_and_bounds_hold(pair):
    region = pair.far.register(b"constant", Access.Read)
    with pytest.raises(ucxide.Forbidden):
        pair.out.put(b"x", region.key)
    with pytest.raises(ucxide.Forbidden):
        pair.back.recv(1, region)
    with pytest.raises(ucxide.InvalidInput) as caught:
        pair.out.get(bytearray(2), region.key.at(7))
    assert caught.value.kind == "OutOfBounds"
    with pytest.raises(ucxide.Forbidden, match="read-only"):
        pair.far.register(b"constant", Access.Write)
    with pytest.raises(ucxide.InvalidInput, match="contiguous"):
        pair.far.register(np.zeros((2, 2)).T, Access.Read)


def test_deregistering_kills_the_key_and_frees_the_array(any_pair):
    memory = np.ones(8, np.uint8)
    watch, region = weakref.ref(memory), any_pair.far.register(memory, Access.Read)
    del memory
    assert watch() is not None
    region.deregister(PATIENCE)
    eventually(lambda: watch() is None)
    with pytest.raises(ucxide.Error) as caught:
        any_pair.out.get(bytearray(8), region.key)
    assert caught.value.kind == "DeadKey"
    with pytest.raises(ucxide.InvalidInput, match="deregistered"):
        any_pair.back.send(1, region)
