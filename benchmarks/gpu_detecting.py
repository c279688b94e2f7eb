"""The detector's parts of gpu.py. Crops come from threads, two at a time, as in a collection."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import harness
import numpy as np
from gpu_kit import Kit

from handmill.detection.builtin.detector import BuiltinDetector
from handmill.detection.builtin.fixed_batch import BATCH, batched_network
from handmill.detection.builtin.layers import Layers
from handmill.detection.builtin.loading import NETWORKS
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.weights import LANDMARKS
from handmill.devices import parts_at_once
from handmill.hand.synthetic import FPS
from handmill.media.frame import Frame
from handmill.threads import CORES, one_thread

TARGET_CROPS_PER_S = 5000
_TIMED_S = 1.5
_MOST_ERROR = 0.02  # of an output's norm, or of 1; 16 bits give under a quarter of that on a CPU
_MOST_APART = 0.01  # of a hand's size, in the median; a crop's place follows from the results before it


def networks(kit: Kit) -> harness.Rows:
    """Each network with its batching and copies, and the landmarks at other batch sizes."""
    rows = {name.removesuffix(".tflite"): _network(kit, name, _batch(kit)) for name in NETWORKS}
    rows[LANDMARKS.removesuffix(".tflite")]["target"] = TARGET_CROPS_PER_S
    for size in () if kit.small else (BATCH // 2, 2 * BATCH):
        rows[f"landmarks, batches of {size}"] = _network(kit, LANDMARKS, size)
    return rows


def _network(kit: Kit, name: str, size: int) -> dict[str, Any]:
    graph = kit.graph(name)
    layers = graph if isinstance(graph, Layers) else Layers.of(graph)
    pictures = kit.footage()[: 2 if kit.small else 4 * BATCH, :, 80:-80]
    crops = np.stack([cv2.resize(picture, layers.input_shape[:2]) for picture in pictures])
    started, network = time.perf_counter(), batched_network(layers, kit.device, size)
    load_s, outputs = time.perf_counter() - started, network(crops)
    error = max(
        np.linalg.norm(ours - exact) / max(np.linalg.norm(exact), np.sqrt(exact.size))
        for ours, exact in zip(outputs, kit.cpu_network(name, exact=True)(crops), strict=True)
    )
    again = zip(*_side_by_side(network, crops[::-1, None], parts_at_once(kit.device, CORES)), strict=True)
    is_same = all(map(np.array_equal, outputs, (np.concatenate(each[::-1]) for each in again)))
    return {
        "crops_per_s": _crops_per_s(kit, network, crops, parts_at_once(kit.device, CORES)),
        "cpu_path": _crops_per_s(kit, kit.cpu_network(name), crops, CORES),
        "one_crop_ms": 1000 * kit.median_s(lambda: network(crops[:1])),
        "load_s": load_s,
        "error": error,
        "same_in_any_batch": is_same,
        "agrees": error < _MOST_ERROR and is_same,
    }


def _crops_per_s(kit: Kit, network: Network, crops: np.ndarray, threads: int) -> float:
    def work(until: float) -> int:
        count = 0
        while not count or time.perf_counter() < until:
            count += len(network(crops[count % len(crops) :][:2])[0])
        return count

    threads, seconds = (1, 0) if kit.small else (threads, _TIMED_S)
    _side_by_side(work, [0] * threads * (not kit.small), threads)  # OpenVINO compiles for each thread
    started = time.perf_counter()
    return sum(_side_by_side(work, [started + seconds] * threads, threads)) / (time.perf_counter() - started)


class _Detector(BuiltinDetector):
    """With given networks, whose crops and CPU time it counts."""

    def __init__(self, networks: dict[str, Network]) -> None:
        self.calls: list[tuple[int, float]] = []
        self._networks = {name: self._counted(network) for name, network in networks.items()}

    def _counted(self, network: Network) -> Network:
        def counted(crops: np.ndarray) -> list[np.ndarray]:
            started, outputs = time.thread_time(), network(crops)
            self.calls.append((len(crops), time.thread_time() - started))
            return outputs

        return counted

    def keypoints(self, pictures: Iterable[np.ndarray]) -> list[list[np.ndarray]]:
        frames = (Frame(index, index / FPS, bgr) for index, bgr in enumerate(pictures))
        return [[hand.keypoints for hand in hands] for _, hands in self.detect(Path(), frames)]


@one_thread()
def detection(kit: Kit) -> harness.Rows:
    """The whole search through the demo clip, without decoding. Host time is that outside the networks."""
    pictures = kit.footage()[: 2 if kit.small else None]
    exact = _Detector({name: kit.cpu_network(name, exact=True) for name in NETWORKS}).keypoints(pictures)
    batched = _Detector(
        {name: batched_network(kit.graph(name), kit.device, _batch(kit)) for name in NETWORKS}
    )
    alone, rows = batched.keypoints(pictures), {}
    gaps = [
        np.linalg.norm(ours[0] - theirs[0], axis=1).mean() / np.ptp(theirs[0], axis=0).max()
        for ours, theirs in zip(alone, exact, strict=True)
        if len(ours) == len(theirs) == 1
    ]
    agrees = len(gaps) >= 0.95 * len(pictures) and np.median(gaps) < _MOST_APART
    for parts in [2] if kit.small else sorted({1, 4, parts_at_once(kit.device, CORES)}):
        row, found = _timed(batched, pictures, parts)
        is_same = all(np.array_equal(*pair) for part in found for pair in zip(part, alone, strict=True))
        checks = {"median_apart": np.median(gaps), "same_in_any_batch": is_same, "agrees": agrees and is_same}
        rows[f"{parts} at once"] = row | checks
    if not kit.small:
        on_cpu = _Detector({name: kit.cpu_network(name) for name in NETWORKS})
        _timed(on_cpu, pictures[:3], CORES)
        rows[f"CPU path, {CORES} at once"] = _timed(on_cpu, pictures, CORES)[0]
    return rows


def _timed(detector: _Detector, pictures: np.ndarray, parts: int) -> tuple[dict[str, float], list]:
    def part(_: int) -> tuple[list, float]:
        started = time.thread_time()
        return detector.keypoints(pictures), time.thread_time() - started

    detector.calls.clear()
    started = time.perf_counter()
    found, cpu_s = zip(*_side_by_side(part, range(parts), parts), strict=True)
    seconds, (crops, in_networks_s) = time.perf_counter() - started, np.sum(detector.calls, axis=0)
    row = {"frames_per_s": parts * len(pictures) / seconds, "crops_per_s": crops / seconds}
    return row | {"host_ms_a_crop": 1000 * (sum(cpu_s) - in_networks_s) / crops}, list(found)


def _batch(kit: Kit) -> int:
    return BATCH // 4 if kit.device == "cpu" else BATCH  # a CPU pays for all the padding


def _side_by_side(work: Callable, items: Iterable, threads: int) -> list:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
