import numpy as np
import pytest

from handmill.flows.server import own_server
from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.encoding import write_video
from tests.loopback import serve


@pytest.fixture(scope="module")
def prefect_url():
    """One server for a module's runs in this process."""
    with own_server(port=0, has_ui=False) as address:
        yield f"{address}/api"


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
