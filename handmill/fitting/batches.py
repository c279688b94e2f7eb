"""Working through any number of hands in batches, on all cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from numba import config

from handmill.detection.description import Calibration
from handmill.fitting.devices import check_device
from handmill.fitting.fast import FastSolver
from handmill.fitting.framing import Parameters, mirrored
from handmill.fitting.hands import Hands, can_be_fitted, cleaned
from handmill.fitting.result import Fit, blank_invalid, described, unfilled
from handmill.fitting.tracks import Chunk, Tracks, find_tracks
from handmill.hand.model import HandModel

_CORES = config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]  # by default, all that the process may use

BATCH = 4000
_THREAD_BATCH = 512  # stays in the cache
_SMALLEST_BATCH = 64  # below this, another thread costs more than it saves

Item = TypeVar("Item")
Result = TypeVar("Result")


def fit_hands(hands: Hands, model: HandModel, solver: str, detector: Calibration, device: str) -> Fit:
    check_device(solver, device)
    in_threads = solver == "fast"  # also with a GPU, which leaves the starts and the meshes to the cores
    threads = _CORES if in_threads else 1
    size = int(np.clip(-(-len(hands) // threads), _SMALLEST_BATCH, _THREAD_BATCH)) if in_threads else BATCH
    blocks = [slice(start, start + BATCH) for start in range(0, max(len(hands), 1), BATCH)]
    usable = np.concatenate(_map(lambda rows: can_be_fitted(cleaned(hands[rows])), blocks, threads))
    result = unfilled(hands.is_left)
    if usable.any():
        tracks = find_tracks(hands, np.flatnonzero(usable))
        hands = replace(hands, is_left=tracks.voted_sides(hands))
        fast = FastSolver(model, detector, device if solver == "fast" else "cpu")
        betas = _track_shapes(fast, hands, tracks, size, threads)
        paper_device = device if solver == "paper" else None
        _map(partial(_fill, result, fast, paper_device, hands, betas), tracks.chunks(size), threads)
    blank_invalid(result)
    return result


def _track_shapes(
    fast: FastSolver, hands: Hands, tracks: Tracks, size: int, threads: int
) -> Float[np.ndarray, "hands 10"]:
    """Each hand's track's shape, or NaN for a hand on its own."""
    of_tracks, of_hands = (
        np.full((count, 10), np.nan, np.float32) for count in (len(tracks.starts), len(hands))
    )

    def fill(sample: tuple) -> None:
        chosen, rows, counts = sample
        of_tracks[chosen] = fast.track_shapes(cleaned(hands[rows]), counts)

    _map(fill, tracks.shape_samples(size), threads)
    of_hands[tracks.rows] = np.repeat(of_tracks, tracks.lengths, axis=0)
    return of_hands


def _fill(
    result: Fit, fast: FastSolver, paper_device: str | None, hands: Hands, betas: np.ndarray, chunk: Chunk
) -> None:
    hands = cleaned(hands[chunk.rows])
    parameters, uncertainty_mm = fast.fit(hands, betas[chunk.rows], chunk.step_s)
    hands, rows = hands[chunk.kept], chunk.rows[chunk.kept]
    if paper_device is None:
        parameters = Parameters(*(values[chunk.kept] for values in parameters))
    else:
        parameters = _fit_paper(fast.model, hands, paper_device)
    part = described(fast.model, hands, parameters, uncertainty_mm[chunk.kept], fast.detector).columns()
    for name, column in result.columns().items():
        column[rows] = part[name]


def _fit_paper(model: HandModel, hands: Hands, device: str) -> Parameters:
    from handmill.fitting.paper import fit_paper  # loads torch

    K = hands.K.copy()
    K[hands.is_left, 0, 1:] *= -1
    targets = mirrored(hands.points, hands.is_left)
    return fit_paper(model, targets, hands.confidence, None if hands.in_3d else K, device)


def _map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    @np.errstate(all="ignore")  # a hand that overflows ends up invalid
    def quietly(item: Item) -> Result:
        return function(item)

    items = list(items)
    if threads == 1 or len(items) < 2:
        return [quietly(item) for item in items]
    with ThreadPoolExecutor(threads, "handmill-fit") as pool:
        return list(pool.map(quietly, items))
