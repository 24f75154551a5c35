"""Compares lists of blocks on NIXL and on Mooncake, each at the best of several settings, with
Ucxide untuned: under the same NIXL program, and by its own Python package.

Other arguments, such as --blocks, go to list_traffic.py. Nothing else should run. Mooncake listens
on every interface, so run this in a network namespace of its own.
"""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import turns

# Variables and flags, separated by spaces.
Tuning = str
DEFAULTS = ""
SGL = "NIXL_UCX_SGL_ENABLE=1"
# Without this, UCX uses no shared memory for a client that asks for error handling.
SHM = "UCX_MM_ERROR_HANDLING=y"
IPC = "UCX_TLS=cuda_ipc,cuda_copy,tcp UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on"
LONG_SEGMENTS = "UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m"


def nixl_tunings(gpu: bool) -> list[Tuning]:
    local = IPC if gpu else SHM
    variants = ["", SGL, "--threads=4", f"{SGL} --threads=4", "--no-progress-thread"]
    variants.append(f"{SGL} --no-progress-thread")
    others = [DEFAULTS, SGL] if gpu else [DEFAULTS, LONG_SEGMENTS]
    return others + [f"{local} {variant}".strip() for variant in variants]


def mooncake_tunings(gpu: bool) -> list[Tuning]:
    # By default its tcp transport refuses a batch as long as a list.
    queue = "MC_FORCE_TCP=1 MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER=65535"
    tcp = [queue, f"{queue} MC_TCP_LANES_PER_PEER=1", f"{queue} MC_TCP_LANES_PER_PEER=16"]
    return tcp + ["MC_INTRANODE_NVLINK=1 --protocol=nvlink_intra"] if gpu else tcp


@dataclass(frozen=True)
class Contender:
    library: str
    tuning: Tuning = DEFAULTS
    launcher: tuple[str, ...] = ()

    def time(self, arguments: list[str]) -> float:
        """The microseconds of one list."""
        flags = [word for word in self.tuning.split() if word.startswith("--")]
        variables = dict(word.split("=", 1) for word in self.tuning.split() if word not in flags)
        script = str(Path(__file__).with_name("list_traffic.py"))
        command = [*self.launcher, sys.executable, script, self.library, *arguments, *flags]
        defaults = {"NIXL_LOG_LEVEL": "WARN", "MC_LOG_LEVEL": "WARNING", "UCX_NET_DEVICES": "lo"}
        output = subprocess.check_output(command, env=defaults | os.environ | variables, text=True)
        *others, last = output.splitlines()
        for line in others:
            print(line, file=sys.stderr)
        return float(last.removeprefix("time "))


def best(library: str, tunings: list[Tuning], arguments: list[str]) -> Contender:
    """The library at its quickest tuning for this line. Those that it fails with drop out."""
    if len(tunings) == 1:
        return Contender(library, tunings[0])
    times = {}
    for contender in (Contender(library, tuning) for tuning in tunings):
        try:
            times[contender] = contender.time(arguments)
            outcome = f"{times[contender]:.0f} us"
        except subprocess.CalledProcessError:
            outcome = "failed"
        print(f"{library} with {contender.tuning or 'its defaults'}: {outcome}", file=sys.stderr)
    if not times:
        sys.exit(f"{library} does not run with any setting")
    return min(times, key=times.__getitem__)


def compare(options: argparse.Namespace, arguments: list[str]) -> list[str]:
    """The cells of one line."""
    peers = [
        best("nixl", options.nixl or nixl_tunings(options.gpu), arguments),
        best("mooncake", options.mooncake or mooncake_tunings(options.gpu), arguments),
    ]
    ours = [Contender("nixl", launcher=(options.ucxide, "run", "--")), Contender("ucxide")]
    times: dict[Contender, list[float]] = {contender: [] for contender in peers + ours}
    for number in range(options.rounds):
        # Odd rounds go in reverse, so that no contender always inherits another's caches.
        for contender in reversed(times) if number % 2 else times:
            times[contender].append(contender.time(arguments))
    quickest = list(map(min, *(times[peer] for peer in peers)))
    medians = [turns.figure(statistics.median(each)) for each in times.values()]
    ratios = [f"{turns.Line(quickest, times[contender]).ratio():.2f}" for contender in ours]
    return [*medians, *ratios, "; ".join(peer.tuning or "none" for peer in peers)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ucxide", required=True, help="the ucxide program")
    parser.add_argument("--gpu", action="store_true", help="use CUDA memory, through PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 32768], help="of a block")
    parser.add_argument("--operations", nargs="+", default=["READ", "WRITE"])
    for peer in ("nixl", "mooncake"):
        text = "variables and flags to try, in place of the usual ones; may be repeated"
        parser.add_argument(f"--{peer}", action="append", metavar="SETTINGS", help=text)
    options, others = parser.parse_known_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.gpu:
        others.append("--gpu")

    rows = [
        [
            f"{operation}, {turns.size_name(size)}",
            *compare(options, [operation, str(size), *others]),
        ]
        for operation in options.operations
        for size in options.sizes
    ]
    times = [f"{name}, us" for name in ("NIXL", "Mooncake", "NIXL on Ucxide", "Ucxide")]
    ratios = ["NIXL on Ucxide, times better", "Ucxide, times better"]
    turns.print_table(["One list", *times, *ratios, "The peers' best settings"], rows)


if __name__ == "__main__":
    main()
