"""Runs jobs at full size under memory limits. GNU time measures each rank's peak from outside.

examples  the examples within their limits, beside PyTorch's peak
price     what a limit costs in time and disk
growth    ten times the pixels or the samples, and an image of more than 2^31 pixels
planning  how long the planner takes, and the least memory that each example needs

It exits with 1 if a peak is over its limit or a result is wrong.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import rows
import torch
from rows import Row
from safetensors.torch import load_file
from tables import heading, mebibytes, milliseconds, say

SHAPES = {
    "fashion": [1, 28, 28],
    "restoration": [1, 41, 41],
    "wide_kernels": [1, 41, 41],
    "captcha": [1, 100, 120],
    "searched": [3, 32, 32],
    "large_buffers": [3, 224, 224],
    "resnet50": [3, 224, 224],
    "unet3d": [1, 128, 128, 128],
}


def commas(numbers: list[int]) -> str:
    return ",".join(map(str, numbers))


@dataclass(frozen=True)
class Measured:
    summary: dict[str, Any]
    seconds: float
    peak_bytes: int  # of the worst rank
    disk_read_bytes: int  # that the page cache did not serve


class Job:
    """An example's job, or another list of layers under its settings, in a folder of its own."""

    def __init__(self, options: argparse.Namespace, example: str, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.changes = ["device=cpu"]
        shutil.copy(rows.EXAMPLES / example / "train.yaml", folder)

    def generate(self, task: str, name: str, samples: int, shape: list[int], *more: str) -> str:
        command = [f"{self.options.convdist}-generate", task, name, str(samples), commas(shape)]
        subprocess.run([*command, *more], cwd=self.folder, check=True)
        return name

    def run(self, command: str, *arguments: str, limit: int = 0, ranks: int = 1) -> Measured:
        """`limit` is in MiB; 0 gives none."""
        usage = self.folder / "usage"
        usage.write_text("")
        words = ["mpirun", "--oversubscribe", "-np", str(ranks)] if ranks > 1 else []
        words += ["time", "-q", "-a", "-o", str(usage), "-f", "%M %I", self.options.convdist]
        words += [command, "train.yaml", *self.changes, *arguments, "--json"]
        words += [f"memory.host={limit}MiB" if limit else "memory.host=null"]
        start = time.perf_counter()
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode not in ((0, 3) if command == "plan" else (0,)):
            sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
        kibibytes, blocks = np.loadtxt(usage, ndmin=2).max(axis=0)
        if limit and command != "plan" and kibibytes > limit * 1024:
            sys.exit(f"{' '.join(words)} took {kibibytes / 1024:.0f} MiB")
        return Measured(json.loads(done.stdout), seconds, int(kibibytes) << 10, int(blocks) << 9)

    def train(self, steps: int, *arguments: str, limit: int = 0, ranks: int = 1) -> Measured:
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        changes = [f"train.steps={steps}", "train.log_every=1", "data.val=null", *arguments]
        return self.run("train", *changes, limit=limit, ranks=ranks)

    def predict(self, data: str, limit: int) -> Measured:
        return self.run("predict", data, "result.h5", "--force", limit=limit)

    def step_seconds(self) -> float:
        lines = (self.folder / "runs/train/metrics.jsonl").read_text().splitlines()
        return statistics.median(np.diff([json.loads(line)["seconds"] for line in lines]))


@contextmanager
def job(options: argparse.Namespace, example: str) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        yield Job(options, example, Path(folder))


def peer_bytes(row: Row) -> int:
    """The peak of PyTorch eager in its default layout."""
    request = {
        "row": asdict(row),
        "peer": "peak",
        "rate": 1e-4,
        "device": "cpu",
        "precision": "fp32",
    }
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), json.dumps(request)]
    return json.loads(subprocess.check_output(command))["peak_bytes"]


def examples(options: argparse.Namespace) -> None:
    def report(what: str, limit: int, ours: Measured, peer: Row | None = None) -> None:
        theirs = mebibytes(peer_bytes(peer)) if peer else ""
        say(what, limit or "none", mebibytes(ours.peak_bytes), theirs)

    def row(name: str, command: str, batch: int, shape: list[int] | None = None) -> Row:
        loss = "mse" if name in ("restoration", "wide_kernels") else "cross_entropy"
        return Row(name, command, rows.example(name), loss, batch, shape or SHAPES[name])

    heading("work", "limit, MiB", "peak, MiB", "PyTorch's peak, MiB")
    with job(options, "fashion") as it:
        data = it.generate("classes", "train.h5", 60000, SHAPES["fashion"])
        it.train(1)
        peer = row("fashion", "eval", 60000)
        report("`fashion`: evaluate 60,000", 96, it.run("eval", data, limit=96), peer)
        report("the same", 0, it.run("eval", data))
    for name, limit, batch in (("restoration", 96, 16), ("wide_kernels", 128, 8)):
        with job(options, name) as it:
            it.generate("restore", "train.h5", batch, SHAPES[name])
            report(f"`{name}`: 2 steps", limit, it.train(2, limit=limit), row(name, "train", batch))
            data = it.generate("restore", "image.h5", 1, [1, 512, 512])
            peer = row(name, "predict", 1, [1, 512, 512])
            report(f"`{name}`: predict 512×512", 96, it.predict(data, 96), peer)
    with job(options, "captcha") as it:
        data = it.generate("classes", "train.h5", 2000, SHAPES["captcha"], "--groups", "4")
        report("`captcha`: 2 steps", 256, it.train(2, limit=256), row("captcha", "train", 64))
        shared = it.train(2, "memory.scratch=none", limit=192, ranks=8)
        report("the same on 8 ranks, no disk", 192, shared)
        peer = row("captcha", "eval", 2000)
        report("`captcha`: evaluate 2,000", 256, it.run("eval", data, limit=256), peer)
    for name, limit in (("searched", 256), ("large_buffers", 0)):
        with job(options, name) as it:
            it.generate("classes", "train.h5", 128, SHAPES[name])
            report(f"`{name}`: 2 steps", limit, it.train(2, limit=limit), row(name, "train", 128))


def price(options: argparse.Namespace) -> None:
    heading(
        *("work", "limit, MiB", "peak, MiB", "ms a step", "times no limit"),
        *("MiB spilled a step", "MiB read from the disk in all"),
    )
    for name, task, layers, batch in (
        ("resnet50", "classes", rows.example("resnet50"), 16),
        ("unet3d", "segment", rows.unet([32, 64, 128], 4), 1),
    ):
        theirs = peer_bytes(Row(name, "train", layers, "cross_entropy", batch, SHAPES[name]))
        say(f"{name}, PyTorch", "none", mebibytes(theirs), *[""] * 4)
        with job(options, name) as it:
            it.generate(task, "train.h5", batch, SHAPES[name])
            it.changes += [f"model.layers={json.dumps(layers)}", "train.optimizer=adam"]
            it.changes += ["train.momentum=null", "train.nesterov=null", "train.lr=1e-4"]
            free = 0.0
            for limit in (0, min(theirs >> 22, 512), 128):
                ours, seconds = it.train(6, limit=limit), it.step_seconds()
                free = free or seconds
                spilled = it.run("plan", limit=limit).summary["spill_bytes"]
                say(
                    *(name, limit or "none", mebibytes(ours.peak_bytes), milliseconds(seconds)),
                    *(f"{seconds / free:.2f}", mebibytes(spilled), mebibytes(ours.disk_read_bytes)),
                )
    with job(options, "restoration") as it:
        it.generate("restore", "train.h5", 16, SHAPES["restoration"])
        it.train(1)
        data, free = it.generate("restore", "image.h5", 1, [1, 8192, 8192]), 0.0
        for limit in (0, 96):
            ours = it.predict(data, limit)
            free = free or ours.seconds
            say(
                *("restoration, 8192×8192", limit or "none", mebibytes(ours.peak_bytes)),
                *(milliseconds(ours.seconds), f"{ours.seconds / free:.2f}", "", ""),
            )


def predict_giant(it: Job) -> Measured:
    """Two convolutions on an image that is blank but for a few patches, which PyTorch checks."""
    height, width, side = 50000, 45000, 64
    corners = [(0, 0), (2**31 // width - side // 2, 2**31 % width - side // 2)]
    corners += [(height - side, width - side)]
    patches = np.random.default_rng(1).integers(256, size=(len(corners), side, side), dtype="u1")
    with h5py.File(it.folder / "giant.h5", "w") as file:
        image = file.create_dataset("input", (1, 1, height, width), "u1")
        for (top, left), patch in zip(corners, patches, strict=True):
            image[0, 0, top : top + side, left : left + side] = patch
    it.changes += [f"model.layers={json.dumps([rows.conv(16, 3), 'relu', rows.conv(1, 3)])}"]
    it.train(1)
    ours = it.predict("giant.h5", 128)
    state = load_file(it.folder / "runs/train/weights.safetensors")
    wanted = torch.from_numpy(patches[:, None]) / 255
    wanted = torch.conv2d(wanted, state["conv1.weight"], state["conv1.bias"]).relu()
    wanted = 255 * torch.conv2d(wanted, state["conv2.weight"], state["conv2.bias"])
    with h5py.File(it.folder / "result.h5") as file:
        for (top, left), patch in zip(corners, wanted.numpy(), strict=True):
            got = file["prediction"][0, :, top + 2 : top + side - 2, left + 2 : left + side - 2]
            if not np.abs(got - patch).max() <= 1e-4 * np.abs(patch).max():
                sys.exit(f"the prediction is wrong near row {top}, column {left}")
    return ours


def growth(options: argparse.Namespace) -> None:
    def report(what: str, limit: int, ours: Measured) -> None:
        say(what, limit, mebibytes(ours.peak_bytes), f"{ours.seconds:.2f}")

    heading("work", "limit, MiB", "peak, MiB", "seconds")
    with job(options, "fashion") as it:
        it.generate("classes", "train.h5", 128, SHAPES["fashion"])
        it.train(1)
        for samples in (60000, 600000):
            data = it.generate("classes", f"{samples}.h5", samples, SHAPES["fashion"])
            report(f"`fashion`: evaluate {samples:,}", 96, it.run("eval", data, limit=96))
    with job(options, "restoration") as it:
        it.generate("restore", "train.h5", 16, SHAPES["restoration"])
        it.train(1)
        for side in (1500, 4743):
            data = it.generate("restore", f"{side}.h5", 1, [1, side, side])
            report(f"`restoration`: predict {side}×{side}", 96, it.predict(data, 96))
        report("two convolutions: predict 50,000×45,000", 128, predict_giant(it))


def planning(options: argparse.Namespace) -> None:
    heading("job", "seconds", "under 128 MiB", "on 1,024 ranks", "least memory, MiB")
    deep = [{"repeat": {"times": 200, "layers": [rows.conv(64, 3), "batch_norm", "relu"]}}]
    for name, example in [*((name, name) for name in SHAPES), ("200 convolutions", "resnet50")]:
        with job(options, example) as it:
            it.changes += ["data.val=null", "--shape", commas(SHAPES[example])]
            if name != example:
                head = ["global_avg_pool", {"dense": {"channels": 10}}]
                it.changes += [f"model.layers={json.dumps(deep + head)}"]
            runs = it.run("plan"), it.run("plan", limit=128), it.run("plan", "--ranks", "1024")
            least = it.run("plan", limit=1).summary["minimum_bytes"]
            say(name, *(f"{run.seconds:.2f}" for run in runs), mebibytes(least))


def main() -> None:
    suites: list[Callable[[argparse.Namespace], None]] = [examples, price, growth, planning]
    named = {suite.__name__: suite for suite in suites}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=list(named))
    parser.add_argument("--convdist", default="build/convdist", type=os.path.abspath)
    options = parser.parse_args()
    named[options.suite](options)


if __name__ == "__main__":
    main()
