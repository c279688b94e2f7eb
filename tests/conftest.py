import atexit
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.encoding import write_video
from tests.loopback import serve
from tests.web.browser import chromium

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
# Earlier tests leave the threads of many libraries running, and forking such a process is not safe.
multiprocessing.set_start_method("spawn", force=True)

# Tests touch neither the user's Prefect nor a cloud. Their workers and subprocesses inherit this.
if "PYTEST_XDIST_WORKER" not in os.environ:
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_"))]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="handmill-tests-")
    os.environ["XDG_STATE_HOME"] = f"{os.environ['PREFECT_HOME']}/state"
    atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
    os.environ |= {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    os.environ |= {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": f"{os.environ['PREFECT_HOME']}/datasets"}


@pytest.fixture(scope="session")
def data():
    """The folder of real clips, photos and poses. CI must have it."""
    folder = os.environ.get("HANDMILL_TEST_DATA")
    if not folder:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("HANDMILL_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def stand_in(data):
    """An open hand with random pose correctives, pickled the way that MANO is."""
    return data / "mano_layout" / "stand_in_right.pkl"


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, its event loop would trip tests that start their own."""
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def clip():
    return demo_clip(load_model())


@pytest.fixture(scope="session")
def clips(clip, tmp_path_factory):
    """Four different videos of the rendered hand, of 1.6 s each, and long.mp4 of two minutes."""
    folder = tmp_path_factory.mktemp("clips")
    for name, start in zip("abc", (0, 24, 48), strict=True):
        write_video(folder / f"{name}.mp4", clip.frames[start : start + 24], clip.fps)
    write_video(folder / "left.mp4", np.ascontiguousarray(clip.frames[:24, :, ::-1]), clip.fps)
    small = np.ascontiguousarray(clip.frames[:, ::2, ::2])
    write_video(folder / "long.mp4", (small[index % len(small)] for index in range(1800)), clip.fps)
    return folder


@pytest.fixture
def site(clips):
    with serve(clips) as server:
        yield server
