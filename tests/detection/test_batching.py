import ctypes
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from handmill.detection.builtin import fixed_batch
from handmill.detection.builtin.batching import Batcher
from handmill.detection.builtin.detector import BuiltinDetector
from handmill.detection.builtin.fixed_batch import BATCH, batched_network
from handmill.detection.builtin.head import with_head
from handmill.detection.builtin.layers import Layers
from handmill.detection.builtin.loading import NETWORKS
from handmill.detection.builtin.networks import read_graph
from handmill.detection.builtin.torch_networks import TorchNetwork
from handmill.detection.builtin.weights import LANDMARKS, weights_folder

SHAPE, PATIENCE_S = (2, 2, 3), 30


def crops(*levels):
    return np.array(levels, np.uint8)[:, None, None, None] * np.ones(SHAPE, np.uint8)


class Gated:
    """A network that gives back its crops' levels. It waits for `gate`, and fails on the level 13."""

    def __init__(self):
        self.gate, self.batches = threading.Event(), []

    def __call__(self, batch):
        self.batches.append(levels := batch[:, 0, 0, 0].tolist())
        assert self.gate.wait(PATIENCE_S)
        if 13 in levels:
            raise MemoryError("out of memory")
        return [np.array(levels), batch]


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def busy():
    """A batcher of four crops that is at work on one, and what lines up a further thread's request."""
    batcher = Batcher(network := Gated(), SHAPE, 4)

    def line_up(work):
        before = len(batcher._waiting)
        future = pool.submit(work)
        until(lambda: len(batcher._waiting) > before)
        return future

    with ThreadPoolExecutor(8) as pool:
        pool.submit(batcher, crops(0))
        until(lambda: network.batches)
        yield batcher, network, line_up
        network.gate.set()


@given(st.lists(st.lists(st.integers(14, 255), min_size=1, max_size=9), max_size=12), st.integers(1, 6))
def test_each_thread_gets_the_outputs_of_its_own_crops(requests, size):
    (network := Gated()).gate.set()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(Batcher(network, SHAPE, size), [crops(*levels) for levels in requests]))
    for levels, (seen, pictures) in zip(requests, results, strict=True):
        assert seen.tolist() == levels and np.array_equal(pictures, crops(*levels))
    assert all(len(batch) <= size for batch in network.batches)
    assert sum(map(len, network.batches)) == sum(map(len, requests))


def test_what_comes_in_during_a_batch_makes_the_next_ones_in_order(busy):
    batcher, network, line_up = busy
    futures = [line_up(lambda own=own: batcher(crops(*own))) for own in ([1], [2, 3], [4], [5, 6], [7])]
    network.gate.set()
    futures[-1].result(PATIENCE_S)
    assert network.batches == [[0], [1, 2, 3, 4], [5, 6, 7]]


def test_a_failure_reaches_the_threads_of_its_batch_and_no_others(busy):
    batcher, network, line_up = busy
    *failing, later = (line_up(lambda own=own: batcher(crops(*own))) for own in ([13, 1], [2, 3], [4]))
    network.gate.set()
    assert all(isinstance(future.exception(PATIENCE_S), MemoryError) for future in failing)
    assert later.result(PATIENCE_S)[0].tolist() == [4]


@pytest.mark.parametrize("faulty", [crops(1)[:, :1], crops(1).astype(float)])
def test_a_crop_of_another_kind_is_refused_before_it_joins_a_batch(busy, faulty):
    with pytest.raises(ValueError, match=r"must be \(2, 2, 3\) uint8"):
        busy[0](faulty)


def test_a_cancelled_thread_holds_up_no_other(busy):
    """Prefect cancels a task by raising an exception in its thread, in this way."""
    (batcher, network, line_up), threads = busy, []
    cancelled = line_up(lambda: [threads.append(threading.get_ident()), batcher(crops(1))])
    other = line_up(lambda: batcher(crops(2)))
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threads[0]), ctypes.py_object(InterruptedError))
    network.gate.set()
    assert isinstance(cancelled.exception(PATIENCE_S), InterruptedError)
    assert other.result(PATIENCE_S)[0].tolist() == [2]
    assert batcher(crops(3))[0].tolist() == [3]


@pytest.fixture(scope="module")
def landmarks():
    return pickle.loads(pickle.dumps(Layers.of(with_head(read_graph(weights_folder() / LANDMARKS)))))


@pytest.fixture(scope="module")
def hands(clip):
    return np.stack([cv2.resize(frame, (224, 224)) for frame in clip.frames[:40:10]])


def test_a_crop_has_the_same_bits_in_any_company(landmarks, hands):
    network = batched_network(landmarks, "cpu")
    together = network(hands)
    for ours, plain in zip(together, TorchNetwork(landmarks, "cpu")(hands), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3)
    rows = np.random.default_rng(0).integers(len(hands), size=BATCH + 1)
    for others, whole in zip(network(hands[rows]), together, strict=True):
        np.testing.assert_array_equal(others, whole[rows])


def test_sixteen_bits_move_no_point_by_a_third_of_a_pixel(landmarks, hands):
    half, single = (TorchNetwork(landmarks, "cpu", half=half)(hands[:1]) for half in (True, False))
    assert 0 < np.abs(half[0] - single[0]).max() < 1 / 3
    np.testing.assert_allclose(half[-1], single[-1], atol=0.1)


def test_a_batch_needs_no_value_on_the_host(landmarks):
    """A CUDA graph may not read one. Tensors on the meta device have none, and no other may meet them."""
    network = TorchNetwork(landmarks, "cpu", half=True)
    network._constants = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda constant: constant.to("meta"), network._constants
    )
    outputs = network.forward(torch.zeros(16, 224, 224, 3, dtype=torch.uint8, device="meta"))
    assert [output.shape[1:] for output in outputs] == landmarks.output_shapes


def test_a_detector_on_a_gpu_has_all_its_networks_batched_before_its_first_frame(monkeypatch):
    devices = []
    monkeypatch.setattr(fixed_batch, "batched_network", lambda graph, device: devices.append(device))
    BuiltinDetector("cuda:1")
    assert devices == ["cuda:1"] * len(NETWORKS)


def test_only_biases_that_differ_by_joint_are_operations_of_their_own(landmarks):
    added = {name for layer in landmarks.layers if layer.kind == "Add" for name in layer.inputs}
    assert {landmarks.constants[name].shape for name in added & landmarks.constants.keys()} == {(21, 64)}
