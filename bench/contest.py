"""Runs convdist's own commands, and the peers, on one row's files."""

import ctypes.util
import json
import os
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from rows import Row, without_dropout

RATE = 1e-4


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    peak_bytes: int


class Contest:
    def __init__(self, row: Row, options: Namespace, folder: Path) -> None:
        self.row, self.options, self.folder = row, options, folder
        prepared = self.ask_peer("prepare", device="cpu", precision="fp32")
        self.flops: int = prepared["flops"]
        self.wanted = np.array(prepared["results"])
        self.write_job("job.yaml", row.layers)

    def run(self, command: list[str], threads: int, **variables: str) -> dict[str, Any]:
        variables["OMP_NUM_THREADS"] = str(threads)
        if self.options.avx2:
            variables |= {"CONVDIST_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
            variables |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )
        if done.returncode != 0:
            sys.exit(f"{self.row.name}: {' '.join(command)[:200]} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout) | {"wall_seconds": time.perf_counter() - start}

    # ---- The peers

    def ask_peer(self, peer: str, ranks: int = 1, **changes: Any) -> dict[str, Any]:
        options = self.options
        request = {"row": asdict(self.row), "peer": peer, "rate": RATE, "seconds": options.seconds}
        request |= {"device": options.device, "precision": options.precision} | changes
        allocator = ctypes.util.find_library("tcmalloc_minimal")
        if options.device == "cpu" and not allocator:
            sys.exit("the peers are timed with tcmalloc: install libtcmalloc-minimal4")
        launcher = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={ranks}"]
        script = [str(Path(__file__).with_name("peer.py")), json.dumps(request)]
        return self.run(
            [sys.executable, *(launcher if ranks > 1 else []), *script],
            options.threads // ranks,
            LD_PRELOAD=allocator or "",
            TORCHINDUCTOR_FREEZING="1",
        )

    def time_peer(self, peer: str, ranks: int = 1) -> list[Timing]:
        """In each layout. ONNX Runtime predicts in fp32, and its instructions cannot be capped."""
        options = self.options
        usual = options.device == "cpu" and options.precision == "fp32" and not options.avx2
        if peer == "onnx" and (self.row.command == "train" or not usual):
            return []
        timings = []
        for last in [False] if peer == "onnx" or len(self.row.shape) == 2 else [False, True]:
            answer = self.ask_peer(peer, ranks, channels_last=last)
            name = peer + (", last" if last else "")
            timings.append(Timing(name, answer["seconds"], answer["peak_bytes"]))
        return timings

    # ---- convdist

    def write_job(self, name: str, layers: list[Any]) -> None:
        row = self.row
        axes = "nc" + "dhw"[4 - len(row.shape) :]
        job = {
            "model": {
                "layers": layers,
                "dims": len(row.shape) - 1,
                "weights": "weights.safetensors",
            },
            "data": {
                "train": {"file": "batch.h5", "input": "input", "target": "target"},
                "axes": axes,
            },
            "loss": row.loss,
            "train": {"lr": RATE, "batch": row.batch, "steps": 2, "shuffle": False, "log_every": 1},
            "predict": {"input": "input"},
            "device": self.options.device,
            "precision": self.options.precision,
        }
        (self.folder / name).write_text(json.dumps(job))

    def write_batches(self, count: int, **storage: Any) -> str:
        name = f"batches{count}{'z' if storage else ''}.h5"
        with h5py.File(self.folder / "batch.h5") as one, h5py.File(self.folder / name, "w") as many:
            for key in one:
                many.create_dataset(key, data=np.concatenate([one[key]] * count), **storage)
        return name

    def convdist(self, *arguments: str, ranks: int = 1) -> dict[str, Any]:
        launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
        command = [*launcher, self.options.convdist, *arguments, *self.options.set, "--json"]
        return self.run(command, self.options.threads // ranks)

    def train(self, job: str, *arguments: str, ranks: int = 1) -> tuple[dict[str, Any], list[Any]]:
        summary = self.convdist("train", job, "--restart", "output=run", *arguments, ranks=ranks)
        lines = (self.folder / "run" / "metrics.jsonl").read_text().splitlines()
        return summary, [json.loads(line) for line in lines]

    def apply(self, data: str, *arguments: str, ranks: int = 1) -> dict[str, Any]:
        result = ["result.h5", "--force"] if self.row.command == "predict" else []
        return self.convdist(self.row.command, "job.yaml", data, *result, *arguments, ranks=ranks)

    def difference(self) -> float:
        """From PyTorch in fp32, relative: the prediction, the loss, or two steps' losses.

        The steps are SGD's: Adam's first one follows the gradient's signs, which rounding flips.
        Below fp32 only the first counts: rounding swamps a random ResNet's gradient in PyTorch too.
        """
        if self.row.command == "train":
            self.write_job("check.yaml", without_dropout(self.row.layers))
            got = [line["loss"] for line in self.train("check.yaml", "train.optimizer=sgd")[1]]
        elif self.row.command == "eval":
            got = [self.apply("batch.h5")["loss"]]
        else:
            self.apply("batch.h5")
            with h5py.File(self.folder / "result.h5") as file:
                got = file["prediction"][:].flatten()
        count = 1 if self.row.command == "train" and self.options.precision != "fp32" else None
        return float(np.abs(got - self.wanted)[:count].max() / np.abs(self.wanted).max())

    def predicted_seconds(self, *arguments: str, ranks: int = 1) -> float:
        plan = ["plan", "job.yaml", "--for", self.row.command, *arguments]
        return self.convdist(*plan, ranks=ranks)["step_seconds"]

    def time_convdist(self, *arguments: str, ranks: int = 1) -> Timing:
        """A training step's median time; else what a batch adds to the command's time."""
        guess = self.flops / (
            2e13 if self.options.device == "cuda" else 3e11 * self.options.threads
        )
        count = min(max(int(self.options.seconds / guess), 4), 300)
        data = self.write_batches(count + 1)
        if self.row.command == "train":
            changes = [f"data.train.file={data}", f"train.steps={count + 1}", *arguments]
            summary, lines = self.train("job.yaml", *changes, ranks=ranks)
            seconds = statistics.median(np.diff([line["seconds"] for line in lines]))
        else:
            few, many = (
                [self.apply(name, *arguments, ranks=ranks) for _ in range(3)]
                for name in ("batch.h5", data)
            )
            spans = [statistics.median(run["seconds"] for run in runs) for runs in (few, many)]
            summary, seconds = many[0], (spans[1] - spans[0]) / count
        peak = summary[
            "peak_host_bytes" if self.options.device == "cpu" else "planned_device_bytes"
        ]
        return Timing("convdist", seconds, peak)
