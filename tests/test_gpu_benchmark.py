import json
import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
sys.path.insert(0, sys.argv.pop(1))
exec(sys.argv.pop(1))
runpy.run_module("gpu", run_name="__main__")
"""


def benchmark(*options, without="prefect", first=""):
    """Its exit status and its last line, where some packages cannot be imported."""
    command = [
        sys.executable,
        "-c",
        WITHOUT,
        without,
        BENCHMARKS,
        first,
        "--device",
        "cpu",
        "--small",
        "--json",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    ended = subprocess.run(
        [*command, *options], env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    return ended.returncode, ended.stdout.rstrip().rpartition("\n")[2]


def outcomes(line):
    return {name: part["outcome"] for name, part in json.loads(line).items()}


def test_a_packed_folder_serves_a_machine_that_has_little_but_torch(tmp_path):
    assert benchmark("--pack", tmp_path)[0] == 0
    lacking = "prefect openvino ffmpeg imageio_ffmpeg av pi_heif yt_dlp cyclopts starlette webvtt openpyxl"
    status, line = benchmark("--packed", tmp_path, without=lacking)
    found = outcomes(line)
    assert found.pop("decoding").startswith("not run: it needs")
    parts = ["fit", "cache", "paper", "networks", "detection", "training", "prediction"]
    assert (found, status) == (dict.fromkeys(parts, "agrees"), 0)


def test_a_part_that_differs_or_dies_fails_the_run_and_the_others_go_on():
    faults = "import os, gpu_fitting; gpu_fitting._USUAL_MM = 0; gpu_fitting.paper = lambda _: os._exit(1)"
    status, line = benchmark("--only", "cache", "paper", "decoding", first=faults)
    expected = {"cache": "failed: it differs in from 2D", "paper": "failed: its process died"}
    assert (outcomes(line), status) == (expected | {"decoding": "agrees"}, 1)
