"""One network for many threads: the crops that they are waiting for go through it together."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from handmill.detection.builtin.networks import Network


class _Request(NamedTuple):
    crops: UInt8[np.ndarray, "batch side side 3"]
    outputs: Future[list[np.ndarray]]


class Batcher:
    """Calls `network` with at most `size` crops of `crop_shape` at a time, from a thread of its own.

    A batch is whatever came in while the last one ran, so nobody waits for it to fill. Callers only wait for
    their own results, and hold nothing meanwhile, so one that fails or is interrupted delays no other.
    """

    def __init__(self, network: Network, crop_shape: tuple[int, ...], size: int) -> None:
        self._network, self._crop_shape, self._size = network, crop_shape, size
        self._waiting: deque[_Request] = deque()
        self._runner = ThreadPoolExecutor(1, "network")

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        if crops.shape[1:] != self._crop_shape or crops.dtype != np.uint8:  # or it would fail its whole batch
            raise ValueError(f"a crop must be {self._crop_shape} uint8, not {crops.shape[1:]} {crops.dtype}")
        starts = range(0, len(crops), self._size)
        requests = [_Request(crops[start : start + self._size], Future()) for start in starts]
        self._waiting.extend(requests)
        self._runner.submit(self._run_waiting)
        results = [request.outputs.result() for request in requests]
        return [np.concatenate(output) for output in zip(*results, strict=True)]

    def _run_waiting(self) -> None:
        while batch := self._next_batch():
            try:
                results = self._run([request.crops for request in batch])
            except BaseException as error:  # raised in each thread that waits for this batch
                for request in batch:
                    request.outputs.set_exception(error)
            else:
                for request, result in zip(batch, results, strict=True):
                    request.outputs.set_result(result)

    def _next_batch(self) -> list[_Request]:
        batch, room = [], self._size
        while self._waiting and len(self._waiting[0].crops) <= room:
            batch.append(self._waiting.popleft())
            room -= len(batch[-1].crops)
        return batch

    def _run(self, crops: list[np.ndarray]) -> list[list[np.ndarray]]:
        outputs = self._network(np.concatenate(crops))
        bounds = pairwise(accumulate(map(len, crops), initial=0))
        return [[output[start:stop] for output in outputs] for start, stop in bounds]
