import pickle

import numpy as np
import pytest
import ucxide
from support import LONG, PATIENCE, Pair, child


@pytest.mark.parametrize("length", [0, 8, 70_000, LONG])
def test_a_message_fills_the_start_of_its_buffer(any_pair, length):
    source = np.random.default_rng(1).integers(1, 256, length, dtype=np.uint8)
    sink = np.zeros(length + 3, np.uint8)
    message = any_pair.move(source, sink)
    assert (message.tag, message.len, message.sender) == (1, length, any_pair.sender.id)
    assert np.array_equal(sink[:length], source) and not sink[length:].any()


def test_masked_tags_choose_among_messages(pair):
    for tag in (0x10, 0x21, 2**64 - 1):
        pair.out.send(tag, b"x")
    assert pair.receiver.recv(ucxide.Tags.masked(0x20, 0xF0), bytearray(1)).tag == 0x21
    assert [pair.back.recv(ucxide.Tags.ANY, bytearray(1)).tag for _ in "ab"] == [0x10, 2**64 - 1]


def test_probe_leaves_a_message_and_claim_takes_it(pair):
    assert pair.back.probe(5) is None and pair.back.claim(5) is None
    pair.out.send(5, b"hello")
    pair.out.flush()
    assert pair.back.probe(5).len == 5
    incoming = pair.receiver.claim(5)
    assert pair.back.probe(5) is None
    with pytest.raises(ucxide.Forbidden):
        incoming.recv(b"fixed")
    assert incoming.recv_vec(5)[0] == b"hello"
    with pytest.raises(ucxide.InvalidInput, match="received already"):
        incoming.recv(bytearray(5))


def test_a_synchronous_send_waits_for_its_receive(pair):
    send = pair.out.start_send_sync(1, b"x")
    assert not send.wait_for(0.02)
    pair.back.recv(1, bytearray(1))
    assert send.wait(PATIENCE) is None


def test_an_active_message_shows_its_header_first_and_can_be_answered(any_pair):
    payload = np.arange(LONG // 8)
    send = any_pair.out.start_send_active(9, b"header", payload)
    incoming = any_pair.receiver.recv_any_active()
    assert (incoming.message.tag, incoming.header, incoming.payload) == (9, b"header", None)
    sink = np.empty(incoming.message.len // 8, np.int64)
    incoming.start_recv(sink).wait(PATIENCE)
    send.wait(PATIENCE)
    assert np.array_equal(sink, payload)
    incoming.reply.send_active(10, b"", b"done")
    assert any_pair.out.recv_active(10).payload == b"done"


def test_an_address_survives_bytes_text_and_pickle(pair):
    address = pair.receiver.address
    copies = [
        ucxide.Address.from_bytes(address.to_bytes()),
        ucxide.Address.from_bytes(bytes(address)),
        ucxide.Address(str(address)),
        pickle.loads(pickle.dumps(address)),
    ]
    assert set(copies) == {address} and address.worker == pair.receiver.id
    third = pair.near.worker()
    third.connect(copies[-1]).send(3, b"abc")
    received, message = pair.receiver.recv_vec(3, 3)
    assert received == b"abc" and pair.receiver.endpoint(message.sender).peer == third.id
    with pytest.raises(ucxide.InvalidInput):
        ucxide.Address.from_bytes(b"nonsense")


def test_a_listener_takes_only_those_with_its_secret(pair):
    listener, third = pair.receiver.listen(("127.0.0.1", 0), secret=b"open"), pair.near.worker()
    with pytest.raises(ucxide.Forbidden):
        third.connect_to(listener.local_addr, secret=b"shut")
    third.connect_to(listener.local_addr, secret=b"open", timeout=PATIENCE)
    assert listener.accept().peer == third.id
    listener.close()
    with pytest.raises(ucxide.Closed):
        listener.accept()


def test_errors_have_rusts_kinds_and_messages_and_pickle(pair):
    with pytest.raises(ucxide.Truncated, match="5 bytes") as caught:
        pair.move(b"hello", bytearray(4))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.kind, str(copy)) == (ucxide.Truncated, "Truncated", str(caught.value))
    with pytest.raises(ValueError, match="UCX_RNDV_THRESH") as caught:
        ucxide.Context({"UCX_RNDV_THRESH": "much"})
    assert caught.value.kind == "Setting"
    with pytest.raises(ucxide.InvalidInput, match="host:port"):
        pair.sender.connect_to("127.0.0.1")
    with pytest.raises(ucxide.InvalidInput, match="header"):
        pair.out.send_active(1, bytes(9000), b"")
    with pytest.raises(OverflowError):
        pair.out.send(-1, b"")


def test_a_close_is_told_from_a_death(pair):
    pair.out.close()
    assert pair.back.wait_closed() is None
    with pytest.raises(ucxide.Closed):
        pair.back.recv(1, bytearray(1))

    listener = pair.receiver.listen("127.0.0.1:0")
    source = "peer = ucxide.Context().worker().connect_to(sys.argv[1]); input()"
    with child(source, listener.local_addr) as process:
        receive = listener.start_accept().wait(PATIENCE).start_recv(1, bytearray(1))
        process.kill()
        with pytest.raises(ucxide.PeerLost):
            receive.wait(PATIENCE)


def test_settings_choose_the_transport_and_explain_names_it():
    pair = Pair({"TLS": "tcp", "UCX_SERVICE_THREAD": True})
    assert pair.out.peer_addr.startswith("127.0.0.1:")
    assert "tcp" in pair.out.explain("send", "heap", "heap")
    before = pair.sender.statistics["sent_bytes"]
    pair.move(bytes(100), bytearray(100))
    assert pair.sender.statistics["sent_bytes"] == before + 100
    assert [endpoint.peer for endpoint in pair.sender.endpoints] == [pair.receiver.id]
