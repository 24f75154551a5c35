"""Compares NIXL on its own UCX, at the best of several settings, with NIXL on Ucxide, untuned.

Other arguments, such as --blocks and --sizes, go to nixl_traffic.py. Nothing else should run.
"""

import argparse
import os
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


def tunings(gpu: bool) -> list[Tuning]:
    local = IPC if gpu else SHM
    variants = ["", SGL, "--threads=4", f"{SGL} --threads=4", "--no-progress-thread"]
    variants.append(f"{SGL} --no-progress-thread")
    others = [DEFAULTS, SGL] if gpu else [DEFAULTS, LONG_SEGMENTS]
    return others + [f"{local} {variant}".strip() for variant in variants]


@dataclass
class Traffic:
    arguments: list[str]

    def run(self, tuning: Tuning, launcher: tuple[str, ...] = ()) -> dict[str, float]:
        flags = [word for word in tuning.split() if word.startswith("--")]
        variables = dict(word.split("=", 1) for word in tuning.split() if word not in flags)
        script = str(Path(__file__).with_name("nixl_traffic.py"))
        command = [*launcher, sys.executable, script, *self.arguments, *flags]
        defaults = {"NIXL_LOG_LEVEL": "WARN", "UCX_NET_DEVICES": "lo"}
        output = subprocess.check_output(command, env=defaults | os.environ | variables, text=True)

        times = {}
        for line in output.splitlines():
            match line.split():
                case ["time", operation, size, microseconds]:
                    times[f"{operation}, {turns.size_name(int(size))}"] = float(microseconds)
                case _:
                    print(line, file=sys.stderr)
        return times

    def survey(self, candidates: list[Tuning]) -> dict[Tuning, dict[str, float]]:
        """The times of each tuning. Those that UCX fails with drop out."""
        times = {}
        for tuning in candidates:
            try:
                times[tuning] = self.run(tuning)
                outcome = "; ".join(f"{name}: {us:.0f} us" for name, us in times[tuning].items())
            except subprocess.CalledProcessError:
                outcome = "failed"
            print(f"UCX with {tuning or 'its defaults'}: {outcome}", file=sys.stderr)
        if not times:
            sys.exit("NIXL does not run on its own UCX")
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ucxide", required=True, help="the ucxide program")
    parser.add_argument("--gpu", action="store_true", help="use CUDA memory, through PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    options, others = parser.parse_known_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    traffic = Traffic([*others, "--gpu"] if options.gpu else others)
    survey = traffic.survey(tunings(options.gpu))
    names = next(iter(survey.values()))
    best = {name: min((times[name], it) for it, times in survey.items())[1] for name in names}

    def ucx_at_its_best() -> dict[str, float]:
        times = {tuning: traffic.run(tuning) for tuning in set(best.values())}
        return {name: times[tuning][name] for name, tuning in best.items()}

    def ucxide() -> dict[str, float]:
        return traffic.run(DEFAULTS, (options.ucxide, "run", "--"))

    lines = {name: turns.Line() for name in best}
    for number in range(options.rounds):
        theirs, ours = turns.play(number, ucx_at_its_best, ucxide)
        for name, line in lines.items():
            line.add(theirs[name], ours[name])
    rows = [[name, *line.cells(), best[name] or "none"] for name, line in lines.items()]
    turns.print_table(["One list", *turns.COLUMNS, "UCX's best settings"], rows)


if __name__ == "__main__":
    main()
