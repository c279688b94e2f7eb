"""Each page's examples, run in order in a folder that has the files that they name."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

import handmill
from handmill.cli import app
from handmill.hand.model import load_model
from handmill.launch.server import own_server
from handmill.media.encoding import write_video
from handmill.media.sources import plan
from handmill.settings import Settings
from handmill.storage.schema import PARAMETERS, to_numpy
from tests.flows.runs import samples
from tests.loopback import serve
from tests.motion.scenes import exported

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# These are slow or never end, or need a person, a cluster, a GPU or OpenPose. Other tests run them.
ONLY_PARSED = re.compile(r"handmill (view|serve|annotate|onnx)|--scheduler|--detector openpose|--device cuda")
OTHER_PROGRAMS = re.compile(r"(python3?|pip|prefect|dask|docker|echo|npm|openpose\.bin) ")
# Their Python is run by tests/sharing, which has the other libraries' settings.
RUN_ELSEWHERE = ("dataset.md", "exports.md")


def examples(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def prepared(clip, stand_in, tmp_path_factory):
    """A folder with the files and a dataset, and the link that stands for YouTube's."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("site", "clips/session2", "ego", "takes/one", "photos/kitchen"):
        (folder / name).mkdir(parents=True)
    videos = [
        "site/video.mp4",
        "clips/kitchen.mp4",
        "clips/session2/c.mp4",
        "a.mp4",
        "b.mp4",
        "clip.mp4",
        "clips/interview.mov",
    ]
    for number, name in enumerate(videos):
        write_video(folder / name, clip.frames[9 * number : 9 * number + 8, :, ::-1].copy(), clip.fps)
    shutil.copy(folder / "a.mp4", folder / "ego")
    write_video(folder / "talk.mp4", clip.frames[:15], 0.1)
    for number, name in enumerate(
        ["photo.jpg", "photos/kitchen/1.jpg", "takes/one/1.jpg", "takes/one/2.jpg"]
    ):
        cv2.imwrite(str(folder / name), clip.frames[number])
    with zipfile.ZipFile(folder / "mano_v1_2.zip", "w") as archive:
        archive.write(stand_in, "mano_v1_2/models/MANO_RIGHT.pkl")
    with serve(folder / "site") as site, own_server(port=0, has_ui=False) as address:
        (folder / "links.txt").write_text(link := site.url("video.mp4"))
        with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
            assert handmill.collect(link, folder / "hands", motion=True).kept
            hands = pq.read_table(folder / "hands/hands", columns=["keypoints", "is_left", "K"])
            np.savez(folder / "keypoints.npz", **{name: to_numpy(hands, name) for name in hands.column_names})
            yield folder, link


def given_to_python():
    """The names that the examples leave to the reader."""
    hands, model = samples("hands"), load_model()
    names = {name: to_numpy(hands, name) for name in (*PARAMETERS, "is_left", "keypoints")}
    [sequence] = exported(Path("hands"))
    seen = {"pixels": names["keypoints"][0], "K": to_numpy(hands, "K")[0], "weights": np.ones(21)}
    return names | seen | {"model": model, "sequence": sequence, "np": np, "Path": Path}


def run_line(line):
    line = re.sub(r"^\w+=\S+ ", "", line)
    if not line.startswith("handmill "):
        assert OTHER_PROGRAMS.match(line), line
        return
    words = shlex.split(line.replace("~/Downloads/", ""), comments=True)[1:]
    if ONLY_PARSED.search(line):
        app.parse_args(words, exit_on_error=False)
        return
    words += ["--max-steps", "2", "--batch-size", "8"] if words[0] == "train" else []
    assert not app(words, exit_on_error=False, result_action="return_value"), line


@pytest.mark.parametrize("page", sorted(page for page in PAGES if examples(page)))
def test_the_examples_run(page, prepared, tmp_path, monkeypatch):
    folder, link = prepared
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    monkeypatch.syspath_prepend(".")
    names = given_to_python()
    for language, example in examples(page):
        example = re.sub(
            r"(https://)?(youtu\.be/|www\.youtube\.com/watch\?v=)[A-Z]+_ID(&\S*)?", link, example
        )
        if language == "sh":
            for line in example.splitlines():
                run_line(line)
        elif language == "python" and page not in RUN_ELSEWHERE:
            Path("my_stages.py").write_text(example)
            exec(example.replace("range(10)", "range(1)"), names)
        elif language == "toml":
            Path("run.toml").write_text(example)
            Path("cookies.txt").touch()
            assert Settings.load(Path("run.toml")).given
        elif language in ("text", "csv"):
            (listed := Path(f"list.{language.replace('text', 'txt')}")).write_text(example.replace("../", ""))
            planned = plan([str(listed)])
            assert len(planned.sources) > 1 and not planned.problems
