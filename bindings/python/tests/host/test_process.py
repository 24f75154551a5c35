"""Exit, fork, garbage collection and logging, with transfers in flight."""

import gc
import logging
import weakref

import numpy as np
import pytest
from support import LONG, PATIENCE, Pair, child, eventually, output_of

IN_FLIGHT = f"""
    import gc, os, threading
    context = ucxide.Context({{"CLOSE_TIMEOUT": "50ms"}})
    worker, other = context.worker(), context.worker()
    peer = worker.connect(other.address)
    peer.flush()
    region = context.register(bytearray(8), ucxide.Access.Read)
    send, receive = peer.start_send(1, bytes({LONG})), peer.start_recv(2, bytearray(8))
    peer.start_send(3, bytes({LONG}))
"""


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "cycle = [send, receive, region, peer]; cycle.append(cycle)",
        "threading.Thread(target=other.recv, args=(9, bytearray(1)), daemon=True).start()",
        (
            "threading.Thread(target=lambda: any(other.start_claim(9).wait_for(1e-4) "
            "for _ in range(10**7)), daemon=True).start()"
        ),
    ],
    ids=["plainly", "in a cycle", "beside a blocked thread", "beside a busy thread"],
)
def test_a_process_exits_cleanly(ending):
    assert output_of(f"{IN_FLIGHT}    {ending}; print('end')") == "end\n"


def test_a_process_exits_while_a_daemon_thread_is_in_an_arrays_own_code():
    source = """
        import threading, time
        is_inside = threading.Event()

        class Array:
            @property
            def __cuda_array_interface__(self):
                is_inside.set()
                while True:
                    time.sleep(0.001)

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        # The thread wakes while the interpreter is freeing this.
        sys.slow = Slow()
        threading.Thread(target=ucxide.Context().worker().recv, args=(1, Array()), daemon=True).start()
        print(is_inside.wait())
    """
    assert output_of(source) == "True\n"


def test_what_was_sent_arrives_even_if_the_worker_is_never_freed(pair):
    source = f"""
        import ctypes
        peer = ucxide.Context({{"CLOSE_TIMEOUT": "{PATIENCE}s"}}).worker().connect_to(sys.argv[1])
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(peer))
        peer.start_send(1, b"x" * {LONG})
        print("leaving")
    """
    listener = pair.receiver.listen("127.0.0.1:0")
    with child(source, listener.local_addr) as process:
        assert process.stdout.readline() == "leaving\n"
        peer = listener.accept()
        assert not peer.start_wait_closed().wait_for(0.2)
        assert peer.recv_vec(1, LONG)[0] == b"x" * LONG
        assert process.wait(PATIENCE) == 0


def test_a_forked_child_is_refused_the_parents_handles_and_makes_its_own():
    source = f"""{IN_FLIGHT}
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    waiter = threading.Thread(target=receive.wait)
    waiter.start()
    listener = other.listen("127.0.0.1:0")
    if (pid := os.fork()) == 0:
        receive.cancel()
        for call in (receive.wait, send.wait, peer.flush, context.worker, listener.accept):
            try:
                call()
            except ucxide.Error as error:
                print(error.kind)
        own = ucxide.Context({{"CLOSE_TIMEOUT": "{PATIENCE}s"}}).worker()
        own.connect_to(listener.local_addr).send_sync(4, b"child")
        del send, region, peer, listener
        gc.collect()
        sys.exit()
    print(other.recv_vec(4, 5)[0], os.waitpid(pid, 0)[1])
    other.endpoint(worker.id).send(2, b"parent")
    print(other.recv(1, bytearray({LONG})).len, send.wait(), receive.wait().len)
    """
    assert output_of(source) == "Forked\n" * 5 + f"b'child' 0\n{LONG} None 6\n"


def test_garbage_with_transfers_in_flight_is_collected():
    # Over tcp no peer can reach a buffer, so none is set aside if closing is late.
    pair = Pair({"CLOSE_TIMEOUT": "10ms", "TLS": "tcp"})
    source, sink = np.ones(LONG, np.uint8), np.ones(8)
    cycle = [pair, pair.out.start_send(1, source), pair.back.start_recv(2, sink)]
    cycle.append(cycle)
    watches = [weakref.ref(source), weakref.ref(sink)]
    del pair, source, sink, cycle
    gc.collect()
    eventually(lambda: all(watch() is None for watch in watches))


def test_an_arrays_finaliser_may_call_the_worker(pair):
    source = np.ones(LONG, np.uint8)
    weakref.finalize(source, pair.out.send, 2, b"freed")
    pair.out.start_send(1, source)
    del source
    pair.back.recv(1, bytearray(LONG))
    assert pair.back.start_recv(2, bytearray(5)).wait(PATIENCE).len == 5


def test_records_reach_logging_whose_handlers_may_call_the_worker(caplog):
    caplog.set_level(logging.DEBUG, "ucxide")
    pair, seen = Pair(), []

    class Handler(logging.Handler):
        def emit(self, record):
            seen.append((record.levelno, pair.sender.statistics["connections"]))

    logger, handler = logging.getLogger("ucxide"), Handler()
    logger.addHandler(handler)
    try:
        pair.sender.connect(pair.sender.address).flush()
        Pair()
        eventually(lambda: any(level < logging.WARNING for level, _ in seen))
    finally:
        logger.removeHandler(handler)


def test_a_warning_just_before_exit_is_logged():
    source = """
        import logging
        logging.basicConfig(stream=sys.stdout)
        ucxide.Context({"UCX_RNDV_TRESH": "1"})
    """
    printed = output_of(source)
    assert printed.startswith("WARNING:ucxide:") and "UCX_RNDV_TRESH" in printed
