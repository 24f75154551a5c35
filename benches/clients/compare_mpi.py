"""Runs one Open MPI program on UCX and on Ucxide in turns. Nothing else should be running.

Each round starts a job on each library. The two take turns line by line, since virtual cores can
move within a second, and that changes the time of a short message threefold.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import turns

PATTERNS = ["ping-pong", "window"]
SIZES = [1 << power for power in range(3, 21)]
TRANSPORTS = {"shm": "sm,self", "tcp": "tcp,self"}
# Both contenders get these, so that only the library differs.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_if_base_retain_loopback": "1",
    "OMPI_MCA_mpi_yield_when_idle": "0",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_pml": "ucx",
    "UCX_NET_DEVICES": "lo",
}


class Job:
    """Two ranks of traffic.c, which run until `stack` closes. `ucxide` is None for UCX."""

    def __init__(
        self, stack: ExitStack, open_mpi: Path, program: Path, transport: str, ucxide: Path | None
    ) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pipes = {cpu: folder / f"orders-{cpu}" for cpu in two_cores()}
        command: list[str | Path] = ["timeout", "--foreground", "--kill-after=5", "600"]
        command += [ucxide, "run", "--"] if ucxide else []
        command += [open_mpi / "bin/mpirun", "--host", "localhost:2", "--bind-to", "none"]
        for cpu, pipe in pipes.items():
            os.mkfifo(pipe)
            command += ["-n", "1", "taskset", "-c", str(cpu), program, pipe, ":"]
        variables = os.environ | SETTINGS | {"UCX_TLS": TRANSPORTS[transport]}
        self.process = stack.enter_context(
            subprocess.Popen(
                command[:-1], env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        )
        # Opened for reading too, a pipe does not wait for its rank. Closing it ends that rank.
        self.orders = [stack.enter_context(it.open("r+b", buffering=0)) for it in pipes.values()]

        library = Path(self.answer("libucp"))
        if library.resolve().is_relative_to(open_mpi.resolve()) == bool(ucxide):
            sys.exit(f"the ranks run on the wrong library: {library}")

    def answer(self, keyword: str) -> str:
        for line in map(bytes.decode, self.process.stdout or []):
            if line.startswith(f"{keyword} "):
                return line.removeprefix(keyword).strip()
            print(line, end="", file=sys.stderr)
        sys.exit(f"a job ended early, with status {self.process.wait()}")

    def measure(self, pattern: str, size: int, seconds: float) -> float:
        for pipe in self.orders:
            pipe.write(f"{pattern} {size} {seconds}\n".encode())
        return float(self.answer("time"))


def build(open_mpi: Path, program: Path) -> None:
    command: list[str | Path] = [open_mpi / "bin/mpicc", "-O3", "-march=native"]
    command += [Path(__file__).with_name("traffic.c"), "-o", program, "-ldl"]
    subprocess.run(command, env=os.environ | {"OMPI_CC": "cc"}, check=True)


def compare(options: argparse.Namespace, program: Path, transport: str) -> dict[str, turns.Line]:
    lines: dict[str, turns.Line] = defaultdict(turns.Line)
    for number in range(options.rounds):
        with ExitStack() as stack:
            start = partial(Job, stack, options.open_mpi, program, transport)
            jobs = turns.play(number, partial(start, None), partial(start, options.ucxide))
            for pattern, size in itertools.product(PATTERNS, options.sizes):
                ucx, ours = (partial(job.measure, pattern, size, options.seconds) for job in jobs)
                lines[f"{pattern}, {turns.size_name(size)}"].add(*turns.play(number, ucx, ours))
    return lines


def two_cores() -> list[int]:
    """Two CPUs that, if possible, do not share a core."""

    def core(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text()

    *others, last = sorted(os.sched_getaffinity(0))
    if not others:
        sys.exit("the comparison needs two CPUs")
    return [([cpu for cpu in others if core(cpu) != core(last)] or others)[-1], last]


def report(transport: str, lines: dict[str, turns.Line]) -> None:
    rows = [[name, *line.cells()] for name, line in lines.items()]
    turns.print_table([f"Over {transport}, one message", *turns.COLUMNS], rows)
    ratios = {name: line.ratio() for name, line in lines.items()}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"{transport}: geometric mean {mean:.2f}; lowest {ratios[worst]:.2f} ({worst})\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ucxide", type=Path, required=True, help="the ucxide program")
    parser.add_argument("--open-mpi", type=Path, required=True, help="its prefix, with UCX")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each contender (7)")
    parser.add_argument("--transport", choices=TRANSPORTS, help="only this one")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="only these, in bytes")
    parser.add_argument("--seconds", type=float, default=0.04, help="for a line in a run (0.04)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "traffic")
        build(options.open_mpi, program)
        for transport in [options.transport] if options.transport else TRANSPORTS:
            report(transport, compare(options, program, transport))


if __name__ == "__main__":
    main()
