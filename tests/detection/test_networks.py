import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.detection.builtin import weights
from handmill.detection.builtin.head import with_head
from handmill.detection.builtin.networks import CpuNetwork, ov, read_graph
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.schedule import window_scales
from handmill.detection.builtin.torch_networks import TorchNetwork
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM, weights_folder
from handmill.errors import UsageError


@pytest.mark.parametrize(
    ("name", "options"),
    [(PALM, {}), (LANDMARKS, {}), (BODY, {"signed": True}), (BODY_LANDMARKS, {"outputs": 2})],
)
def test_a_torch_batch_matches_the_cpu_runtime(left_hands, name, options):
    graph = read_graph(weights_folder() / name, **options)
    graph = with_head(graph) if name == LANDMARKS else graph
    crops = np.stack([cv2.resize(bgr, list(graph.input().shape)[1:3]) for bgr, *_ in left_hands[:2]])
    for ours, theirs in zip(
        TorchNetwork(graph, "cpu")(crops), CpuNetwork(graph, exact=True)(crops), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-4)


def test_a_missing_device_is_named():
    with pytest.raises(UsageError, match="cuda:99"):
        TorchNetwork(read_graph(weights_folder() / PALM), "cuda:99")


def test_the_cpu_path_loads_neither_telemetry_nor_torch():
    code = (
        "from handmill.detection.registry import *; import sys; load_detector('builtin'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "openvino" in modules
    assert not [name for name in modules if name.startswith("torch") or "telemetry" in name or ".ovc" in name]


@given(st.floats(30, 90), st.floats(-3.2, 3.2), st.booleans())
def test_a_point_of_a_crop_maps_back_to_its_pixel(side_px, angle, mirrored):
    bgr = np.zeros((100, 120, 3), np.uint8)
    bgr[44:47, 69:72] = 255
    region = Region(64.3, 50.6, side_px, angle, mirrored)
    moments = cv2.moments(region.crop(bgr, 224, cv2.BORDER_CONSTANT)[..., 0])
    spot = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) / 224
    assert region.to_frame(spot) == pytest.approx([70, 45], abs=0.05)


@given(st.integers(1, 8192), st.integers(1, 8192))
def test_each_scale_covers_the_frame_with_few_windows(width, height):
    points = np.random.default_rng(0).uniform(size=(50, 2)) * [width - 1, height - 1]
    for windows in window_scales(width, height):
        assert len(windows) <= 16
        reach = np.min(
            [np.abs(points - window.centre).max(axis=1) / window.side_px for window in windows], axis=0
        )
        assert reach.max() < 0.52


@pytest.fixture
def storage(tmp_path):
    """A loopback server in place of Google's. It serves its `folder`, which starts out missing."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "storage")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}", folder=tmp_path / "storage", real=weights_folder()
        )
        server.shutdown()


@pytest.fixture
def index(storage, tmp_path, monkeypatch):
    """An empty cache, and a folder that is pip's only index. Returns what puts a wheel there."""
    real = weights_folder()
    monkeypatch.setattr(weights.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(weights, "_STORAGE", storage.url)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))

    def publish(suffix=b"", release="0.10.14", platform="manylinux2014"):
        with zipfile.ZipFile(
            tmp_path / f"mediapipe-{release}-cp311-cp311-{platform}_x86_64.whl", "w"
        ) as wheel:
            metadata = f"Metadata-Version: 2.1\nName: mediapipe\nVersion: {release}\n"
            wheel.writestr(f"mediapipe-{release}.dist-info/METADATA", metadata)
            wheel.writestr(f"mediapipe-{release}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            for name in weights.SHA256:
                wheel.writestr(f"mediapipe/modules/{name}", (real / name).read_bytes() + suffix)

    return publish


def test_first_uses_at_once_download_once_and_a_damaged_cache_mends(index, caplog):
    index()
    with caplog.at_level("INFO", weights.logger.name), ThreadPoolExecutor(3) as pool:
        (folder,) = set(pool.map(weights_folder, [None] * 3))
    assert len(caplog.records) == 1
    (folder / PALM).write_bytes(b"cut short")
    assert weights_folder(weights_folder()) == folder


@pytest.mark.parametrize(("suffix", "cause"), [(None, "pip could not fetch"), (b"!", "lacks an intact")])
def test_a_failed_download_caches_nothing_and_says_what_to_do(index, tmp_path, suffix, cause):
    if suffix:
        index(suffix)
    with pytest.raises(UsageError, match=f"{cause}.*--weights"):
        weights_folder()
    assert not list((tmp_path / "cache").rglob("*.tflite"))


def test_another_release_stands_in_for_a_purged_one(index, tmp_path):
    index(release="0.10.21", platform="manylinux_2_28")
    index(b"!", release="0.10.30")
    assert weights_folder(weights_folder()).is_relative_to(tmp_path)


def test_googles_storage_stands_in_for_all_wheels_with_the_same_hashes(index, storage, tmp_path):
    shutil.copytree(storage.real, storage.folder)
    (storage.folder / PALM).write_bytes(b"another version")
    with pytest.raises(UsageError, match=f"{storage.url} lacks an intact {PALM}\\)"):
        weights_folder()
    assert {file.name for file in (tmp_path / "cache").rglob("*.tflite")} == weights.SHA256.keys() - {PALM}


def test_a_named_folder_is_checked(tmp_path):
    shutil.copy(weights_folder() / PALM, tmp_path)
    with pytest.raises(UsageError, match=f"lacks an intact {LANDMARKS}"):
        weights_folder(tmp_path)


FIRST_USES = """
import builtins, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from handmill.detection.builtin.networks import CpuNetwork

network, together = CpuNetwork(sys.stdin.buffer.read()), threading.Barrier(8)

def use(_):
    together.wait()
    return network(np.ones((1, 4, 4, 3), np.uint8))[0].sum()

def slowly(*arguments, real=builtins.__import__, **named):  # the bindings import NumPy as they fill a table
    time.sleep(0.02 * arguments[0].startswith("numpy"))
    return real(*arguments, **named)

builtins.__import__ = slowly
print(sum(ThreadPoolExecutor(8).map(use, range(8))))
"""


def test_threads_that_are_the_first_to_run_a_network_do_not_block_each_other():
    picture = ov.opset13.parameter([1, 4, 4, 3], np.uint8)
    compiled = CpuNetwork(ov.Model([ov.opset13.convert(picture, "f32")], [picture])).compiled
    printed = subprocess.check_output([sys.executable, "-c", FIRST_USES], input=compiled, timeout=60)
    assert float(printed) == 8 * 48
