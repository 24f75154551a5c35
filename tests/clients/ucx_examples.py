"""Runs a server and a client of UCX's own example programs, in each of their modes.

The variable EXAMPLES names their folder. The modes for GPU memory need a toolkit, and are left out.
"""

import itertools
import os
import signal
import string
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

PORTS = itertools.count(13337)
LISTENING = "0A"
# A long message goes by rendezvous. Starting a pair can take a second, so few cases have to do.
SHORT, MEDIUM, LONG = 16, 5000, 1_000_000


def message(size):
    return (string.ascii_uppercase * (size // 26 + 1))[: size - 1]


def is_listening(port):
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == LISTENING for row in rows)


class Process:
    def __init__(self, test, command):
        self.log = Path(test.enterContext(tempfile.TemporaryDirectory()), "log")
        # The server of ucp_client_server never ends, and so never empties a buffer.
        with self.log.open("w") as log:
            self.child = subprocess.Popen(["stdbuf", "-oL", *command], stdout=log, stderr=log)
        test.addCleanup(self.end)

    def end(self):
        self.child.kill()
        self.child.wait()

    def wait(self):
        return self.child.wait(timeout=60)

    def output(self):
        return self.log.read_text(errors="replace")


class Example(unittest.TestCase):
    def start(self, command, server_option, host="127.0.0.1"):
        port = next(PORTS)
        program, *options = command.split()
        command = [Path(os.environ["EXAMPLES"], program), *options, "-p", str(port)]
        server = Process(self, command)
        while not is_listening(port):
            self.assertIsNone(server.child.poll(), server.output())
            time.sleep(0.01)
        return server, Process(self, [*command, server_option, host])

    def assert_ends(self, process, status=0):
        self.assertEqual(process.wait(), status, process.output()[-2000:])

    def assert_prints(self, process, text):
        self.assertTrue(text in process.output(), process.output()[-2000:])


# UCX itself would take 20 seconds to miss a peer.
@mock.patch.dict(os.environ, UCX_KEEPALIVE_INTERVAL="1s")
class HelloWorld(Example):
    def greet(self, options, size, host="127.0.0.1"):
        server, client = self.start(f"ucp_hello_world {options} -s {size}", "-n", host)
        self.assert_ends(client)
        self.assert_ends(server)
        self.assert_prints(client, f"SUCCESS ----\n\n{message(size)}\n")

    def test_the_message_arrives_however_the_client_waits(self):
        for mode, size in [("-b", MEDIUM), ("-w", LONG), ("-f", LONG)]:
            with self.subTest(mode=mode, size=size):
                self.greet(mode, size)

    def test_the_message_arrives_over_ipv6(self):
        self.greet("-6", SHORT, "::1")

    def assert_survives(self, survivor, victim):
        self.assert_ends(victim, -signal.SIGKILL)
        # The example reports the loss of its peer as success or as -1, by when it hears of it.
        self.assertIn(survivor.wait(), [0, 255], survivor.output())
        self.assert_prints(survivor, "failure handler called")

    def test_the_client_hears_of_a_server_that_dies_before_sending(self):
        server, client = self.start("ucp_hello_world -e send", "-n")
        self.assert_survives(client, server)

    def test_the_server_hears_of_a_client_that_dies_before_receiving(self):
        self.assert_survives(*self.start("ucp_hello_world -e recv", "-n"))

    def test_an_idle_server_hears_of_a_client_that_dies(self):
        self.assert_survives(*self.start("ucp_hello_world -e keepalive", "-n"))


class ClientServer(Example):
    def exchange(self, options, size, buffers, host="127.0.0.1"):
        command = f"ucp_client_server {options} -s {size} -v {buffers}"
        server, client = self.start(command, "-a", host)
        self.assert_ends(client)
        # It waits for the next client once it has heard that this one closed.
        deadline = time.monotonic() + 60
        while server.output().count("Waiting for connection") < 2:
            self.assertLess(time.monotonic(), deadline, server.output()[-2000:])
            time.sleep(0.01)
        server.end()
        self.assert_prints(server, "SUCCESS -------\n\n" + f"{message(size)}.\n" * buffers)
        self.assert_prints(client, "received FIN message")

    def test_every_api_moves_one_buffer_or_several(self):
        shapes = [(MEDIUM, 3), (LONG, 1), (LONG, 3)]
        for api, (size, buffers) in itertools.product(["stream", "tag", "am"], shapes):
            with self.subTest(api=api, size=size, buffers=buffers):
                self.exchange(f"-c {api}", size, buffers)

    def test_a_connection_carries_many_messages(self):
        # The example's handler of active messages has room for one at a time.
        for api in ["stream", "tag"]:
            with self.subTest(api=api):
                self.exchange(f"-c {api} -i 100", MEDIUM, 1)

    @mock.patch.dict(os.environ, UCX_TCP_AF_PRIO="inet6")
    def test_a_listener_takes_ipv6(self):
        self.exchange("-6 -c am", SHORT, 1, "::1")


if __name__ == "__main__":
    unittest.main()
