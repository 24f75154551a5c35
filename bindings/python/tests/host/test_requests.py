import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import ucxide
from support import LONG, PATIENCE, beside, child, eventually


def test_a_wait_that_times_out_leaves_the_request_going(pair):
    sink = bytearray(2)
    receive = pair.back.start_recv(1, sink)
    assert not receive.test() and not receive.wait_for(0.01) and not receive.wait_for(-1)
    with pytest.raises(TimeoutError):
        receive.wait(timeout=0.01)
    pair.out.send(1, b"ok")
    assert receive.wait_for(float("inf")) and receive.test()
    assert receive.wait() is receive.wait() and sink == b"ok"


def test_a_cancelled_or_dropped_receive_leaves_its_message_to_the_next(pair):
    receive = pair.back.start_recv(1, bytearray(2))
    receive.cancel()
    with pytest.raises(ucxide.Cancelled):
        receive.wait(PATIENCE)
    pair.back.start_recv(1, bytearray(2))
    assert pair.bytes_of(b"ok") == b"ok"


def test_other_threads_run_during_a_wait(pair):
    def send_once_it_waits():
        eventually(lambda: pair.receiver.statistics["posted_receives"] == 1)
        pair.out.send(1, b"ok")

    with beside(send_once_it_waits):
        assert pair.back.recv(1, bytearray(2)).len == 2


def test_one_thread_cancels_what_others_wait_for(pair):
    receive = pair.back.start_recv(1, bytearray(2))
    with ThreadPoolExecutor(3) as threads:
        waits = [threads.submit(receive.wait) for _ in range(3)]
        eventually(lambda: all(wait.running() for wait in waits))
        receive.cancel()
        assert [type(wait.exception(PATIENCE)) for wait in waits] == [ucxide.Cancelled] * 3


def test_threads_share_an_endpoint(pair):
    def exchange(tag):
        for length in [1, 100_000] * 20:
            send, sink = pair.out.start_send(tag, bytes([tag]) * length), bytearray(length)
            pair.back.recv(tag, sink)
            send.wait()
            assert sink.count(tag) == length

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(exchange, range(1, 5), timeout=PATIENCE))


@pytest.mark.parametrize(
    "call",
    [
        "peer.recv(1, bytearray(1))",
        f"peer.send(2, bytes({LONG}))",
        "peer.start_recv(1, bytearray(1)).wait()",
        "listener.accept()",
        "worker.connect_to(silent.getsockname(), timeout=1e6)",
    ],
)
def test_ctrl_c_ends_a_wait_and_the_worker_goes_on(call):
    source = f"""
        import signal, socket
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = ucxide.Context({{"CLOSE_TIMEOUT": "10ms"}}).worker()
        peer, listener = worker.connect(worker.address), worker.listen("127.0.0.1:0")
        silent = socket.create_server(("127.0.0.1", 0))
        try:
            print("waiting")
            {call}
        except KeyboardInterrupt:
            pass
        peer.send(1, b"ok")
        print(peer.recv_vec(1, 2)[0])
    """
    with child(source) as process:
        assert process.stdout.readline() == "waiting\n"
        eventually(lambda: is_asleep(process.pid))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "b'ok'\n" and process.returncode == 0


def is_asleep(pid):
    with open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] == "S"
