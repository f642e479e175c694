"""Times convdist and its peers in turn, on the same cores and work, and prints Markdown tables.

cases     the networks that convdist is judged by
fresh     networks drawn from --seed
ranks     two ranks against one with all the threads, under each split, beside PyTorch's DDP
commands  whole commands from start to exit, on small and large inputs

It exits with 1 if a result differs from PyTorch's by more than rounding explains.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import rows
from contest import Contest
from tables import heading, mebibytes, milliseconds, say

TOLERANCE = {"fp32": 1e-4, "tf32": 2e-2, "bf16": 5e-2}
# The splits that suit each network's layers.
PINS = {
    "A-100x60": ["dense1: {filter: 2}", "dense1: {channel: 2}"],
    "B-predict": ["default: {height: 2}", "default: {width: 2}"],
    "B-train": ["default: {sample: 2}", "default: {height: 2}"],
    "U-Net": ["default: {depth: 2}", "default: {height: 2}"],
    "ResNet-50": ["default: {sample: 2}"],
}


def contests(options: Namespace, chosen: list[rows.Row]) -> Iterator[Contest]:
    unknown = set(options.rows) - {row.name for row in chosen}
    if unknown:
        sys.exit(f"no row {unknown.pop()}; there are {', '.join(row.name for row in chosen)}")
    for row in chosen:
        if row.name in options.rows or not options.rows:
            with tempfile.TemporaryDirectory() as folder:
                yield Contest(row, options, Path(folder))


def measure_peak(options: Namespace) -> float:
    build = str(Path(options.convdist).parent)
    make = ["cmake", "--build", build, "--target", "convdist-peak"]
    subprocess.run(make, check=True, capture_output=True)
    return float(subprocess.check_output([f"{build}/convdist-peak", str(options.threads)]))


def compare_peers(options: Namespace, chosen: list[rows.Row]) -> bool:
    peak = options.peak or (measure_peak(options) if options.device == "cpu" else None)
    print(f"{options.precision}, {options.threads} threads; peak GFLOP/s: {peak or 'not given'}\n")
    heading(
        *("row", "ms", "best peer", "its ms", "ratio", "GFLOP/s", "of peak"),
        *("MiB", "its MiB", "difference"),
    )
    ratios, agree = [], True
    for contest in contests(options, chosen):
        difference = contest.difference()
        agree &= difference <= TOLERANCE[options.precision]
        # The median of three runs among the peers', so that a slow spell does not decide a row.
        runs, peers = [contest.time_convdist()], []
        for some in (options.peers[:1], options.peers[1:]):
            peers += [timing for peer in some for timing in contest.time_peer(peer)]
            runs.append(contest.time_convdist())
        ours = sorted(runs, key=lambda run: run.seconds)[1]
        every = ", ".join(f"{peer.name}: {milliseconds(peer.seconds)}" for peer in peers)
        print(f"{contest.row.name}: {every}", file=sys.stderr)
        best = min(peers, key=lambda peer: peer.seconds, default=ours)
        ratio, rate = best.seconds / ours.seconds, contest.flops / ours.seconds / 1e9
        ratios += [ratio] if contest.row.headline else []
        say(
            *(contest.row.name, milliseconds(ours.seconds), best.name, milliseconds(best.seconds)),
            *(f"{ratio:.2f}", f"{rate:,.0f}", f"{rate / peak:.0%}" if peak else ""),
            *(mebibytes(ours.peak_bytes), mebibytes(best.peak_bytes), f"{difference:.0e}"),
        )
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} rows: {statistics.geometric_mean(ratios):.2f}")
    return agree


def compare_ranks(options: Namespace) -> None:
    heading("row", "run", "ms", "of one rank's speed", "predicted ms")
    for contest in contests(options, [row for row in rows.cases() if row.name in PINS]):
        row = contest.row
        runs: list[tuple[str, int, list[str]]] = [("one rank", 1, []), ("two ranks", 2, [])]
        runs += [(f"`{pin}`", 2, [f"partition={{{pin}}}"]) for pin in PINS[row.name]]
        alone = 0.0
        for name, ranks, pins in runs:
            seconds = contest.time_convdist(*pins, ranks=ranks).seconds
            alone = alone or seconds
            foreseen = contest.predicted_seconds(*pins, ranks=ranks)
            say(
                row.name,
                name,
                milliseconds(seconds),
                f"{alone / seconds:.0%}",
                milliseconds(foreseen),
            )
        if row.command == "train" and row.batch > 1 and options.peers:
            seconds = min(timing.seconds for timing in contest.time_peer("ddp", ranks=2))
            say(row.name, "PyTorch's DDP", milliseconds(seconds), f"{alone / seconds:.0%}", "")


def time_commands(options: Namespace) -> None:
    heading("row", "command", "seconds", "MiB")
    lengths = {"A-eval": 235, "A-train": 200, "B-predict": 16, "ResNet-50": 4}
    for contest in contests(options, [row for row in rows.cases() if row.name in lengths]):
        row = contest.row
        runs: list[tuple[str, int, bool, list[str]]] = [
            ("1 batch", 1, False, []),
            ("{} batches", lengths[row.name], False, []),
        ]
        runs += [("{} batches, gzip", lengths[row.name], True, [])]
        if row.command == "train":
            saving = ["train.checkpoint_every=1"]
            runs += [("{} batches, a checkpoint after each", lengths[row.name], False, saving)]
        for name, count, packed, changes in runs:
            data = contest.write_batches(count, **({"compression": "gzip"} if packed else {}))
            if row.command == "train":
                changes = [*changes, f"data.train.file={data}", f"train.steps={count}"]
                summary = contest.train("job.yaml", *changes)[0]
            else:
                summary = contest.apply(data)
            say(
                row.name,
                f"`{row.command}`, {name.format(count)}",
                f"{summary['wall_seconds']:.2f}",
                mebibytes(summary["peak_host_bytes"]),
            )


def parse_options() -> Namespace:
    def names(text: str) -> list[str]:
        return [name for name in text.split(",") if name]

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suite", nargs="?", default="cases", choices=["cases", "fresh", "ranks", "commands"])
    add("--convdist", default="build/convdist", type=os.path.abspath)
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--precision", default="fp32", choices=list(TOLERANCE))
    add("--threads", default=len(os.sched_getaffinity(0)), type=int)
    add("--avx2", action="store_true", help="limit both sides to AVX2")
    add("--rows", default=[], type=names, help="only these, with commas between")
    add("--peers", default=["eager", "compile", "onnx"], type=names, help="eager,compile,onnx")
    add("--seconds", default=2.0, type=float, help="how long to time each (2)")
    add("--seed", default=random.randrange(10**6), type=int, help="of the fresh networks")
    add("--peak", type=float, help="the machine's GFLOP/s (measured on a CPU)")
    add("--set", default=[], action="append", metavar="KEY=VALUE", help="for convdist's jobs")
    options = parser.parse_args()
    if not set(options.peers) <= {"eager", "compile", "onnx"}:
        parser.error("the peers are eager, compile and onnx")
    if not os.access(options.convdist, os.X_OK):
        parser.error(f"{options.convdist} is not built")
    return options


def main() -> None:
    options = parse_options()
    if options.suite == "ranks":
        compare_ranks(options)
    elif options.suite == "commands":
        time_commands(options)
    else:
        if options.suite == "fresh":
            print(f"seed {options.seed}")
        chosen = rows.cases() if options.suite == "cases" else rows.fresh(options.seed)
        if not compare_peers(options, chosen):
            sys.exit(f"a difference is above {TOLERANCE[options.precision]:g}")


if __name__ == "__main__":
    main()
