"""Every CUDA path, checked against the CPU and timed, in under eight minutes. It uses no Prefect.

python benchmarks/gpu.py [--device cuda] [--only fit networks ...] [--json]

Its footage is rendered, and the detector's networks come from handmill's cache or from --weights. For a GPU
machine that has no network, and not all of handmill's dependencies, pack a folder elsewhere and copy it over:

python benchmarks/gpu.py --pack FOLDER --python 3.12
python benchmarks/gpu.py --packed FOLDER

The exit status is 1 if a path differs from the CPU's or fails. One that lacks a package is listed as not run.
"""

import importlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import gpu_kit
import harness
import torch

# Each part's module, and the seconds after which it is stopped on a GPU: seven and a half minutes in all.
PARTS = {
    "fit": ("gpu_fitting", 60),
    "cache": ("gpu_fitting", 10),
    "paper": ("gpu_fitting", 60),
    "networks": ("gpu_detecting", 70),
    "detection": ("gpu_detecting", 50),
    "decoding": ("gpu_decoding", 30),
    "training": ("gpu_training", 130),
    "prediction": ("gpu_training", 40),
}


def in_own_process(name: str, kit: gpu_kit.Kit) -> dict[str, Any]:
    """A CUDA error spoils its whole process, and a kernel may never end."""
    forking, started = multiprocessing.get_context("fork"), time.perf_counter()
    limit_s = None if kit.device == "cpu" else PARTS[name][1]
    receiving, sending = forking.Pipe(duplex=False)
    (process := forking.Process(target=lambda: sending.send(_run(name, kit)))).start()
    sending.close()
    try:
        outcome, rows = receiving.recv() if receiving.poll(limit_s) else ("failed: it took too long", {})
    except EOFError:
        outcome, rows = "failed: its process died", {}
    finally:
        process.kill()
        process.join()
    return {"outcome": outcome, "seconds": time.perf_counter() - started, "rows": rows}


def _run(name: str, kit: gpu_kit.Kit) -> tuple[str, harness.Rows]:
    try:
        part = getattr(importlib.import_module(PARTS[name][0]), name)
        rows = {key: {column: float(row[column]) for column in row} for key, row in part(kit).items()}
    except ModuleNotFoundError as error:
        return f"not run: it needs {error.name}", {}
    except Exception as error:
        traceback.print_exc()
        return f"failed: {error}", {}
    harness.show(f"{name}: {part.__doc__}", rows)
    sys.stdout.flush()
    differing = [key for key, row in rows.items() if not row.get("agrees", True)]
    return f"failed: it differs in {', '.join(differing)}" if differing else "agrees", rows


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--small", action="store_true", help="little work, whose times say nothing")
    parser.add_argument("--weights", type=Path, help="a folder with the detector's networks")
    parser.add_argument("--pack", type=Path, help="only write this folder, for another machine")
    parser.add_argument("--python", help="that machine's version of Python, to pack light packages for")
    parser.add_argument("--packed", type=Path, help="take the inputs from this folder")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1]))  # handmill need not be installed
    if options.pack:
        return gpu_kit.pack(options.pack, options.weights, options.python)
    with tempfile.TemporaryDirectory() as scratch:
        kit = gpu_kit.Kit(options.device, options.small, Path(scratch), options.weights, options.packed)
        results = {name: in_own_process(name, kit) for name in options.only}
    print(f"On {options.device}, with {len(os.sched_getaffinity(0))} cores and torch {torch.__version__}:")
    for name, result in results.items():
        print(f"{name:<11}{result['seconds']:4.0f} s  {result['outcome']}")
    harness.finish(options, results)
    sys.exit(any(result["outcome"].startswith("failed") for result in results.values()))


if __name__ == "__main__":
    main()
