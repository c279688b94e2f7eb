import shutil
from types import SimpleNamespace

import pytest

from handmill.cli import app
from handmill.sharing.export import export
from tests.motion.scenes import exported
from tests.sharing.building import build, encode
from tests.sharing.moving import build as build_moving

LINK = "https://www.youtube.com/watch?v=-aB3_dEfGh0"
TITLE = "<script>alert(1)</script> | **bold** [x](https://example.org) ![y](z) `code`\n# www.example.org"


@pytest.fixture(scope="session")
def made(data, tmp_path_factory):
    """Two batches: a video file, its duplicate and two photos; then a link, whose download is gone."""
    root = tmp_path_factory.mktemp("made")
    (inputs := root / "private-folder").mkdir()
    video = shutil.copy(data / "videos/asl/sister.mkv", inputs / "sister.mkv")
    twin = shutil.copy(video, inputs / "twin.mkv")
    photos = [
        shutil.copy(path, inputs / f"photo{n}.jpg")
        for n, path in enumerate(sorted((data / "photos/ge2019").glob("*.jpg"))[:2])
    ]
    download = encode(data / "videos/asl/walk.mkv", root / "download.mp4", "-t", "2")
    build(root / "dataset", [video, twin, *photos])
    facts = {"title": TITLE, "uploader": "youtube:UCsomeone", "licence": "Creative Commons Attribution"}
    dataset = build(root / "dataset", links={LINK: download}, facts=facts)
    export(root / "dataset", "labels", root / "labels")
    return SimpleNamespace(
        folder=root / "dataset",
        dataset=dataset,
        labels=root / "labels",
        inputs=inputs,
        video=video,
        twin=twin,
        photos=photos,
        download=download,
        link=LINK,
        title=TITLE,
    )


@pytest.fixture(scope="session")
def moving(tmp_path_factory):
    return _with_sequences(tmp_path_factory.mktemp("moving"))


@pytest.fixture(scope="session")
def moving_mano(data, tmp_path_factory):
    model = data / "mano_layout/stand_in_right.pkl"
    return _with_sequences(tmp_path_factory.mktemp("moving-mano"), model=model)


def _with_sequences(root, **settings):
    """`sequences` are the arrays of the npz export, by the videos' order."""
    videos, folder = build_moving(root, **settings)
    by_uri = {str(arrays["source_uri"]): arrays for arrays in exported(folder)}
    sequences = [by_uri[video.name] for video in videos]
    names = [f"{arrays['source_id']}-0000-0" for arrays in sequences]
    return SimpleNamespace(folder=folder, videos=videos, sequences=sequences, names=names)


@pytest.fixture
def copy(made, tmp_path):
    """A dataset that the test may change."""
    return shutil.copytree(made.folder, tmp_path / "dataset")


@pytest.fixture
def run(capsys):
    """Run a command in this process, and give its exit status and output."""

    def run(*arguments):
        status = app(list(map(str, arguments)), exit_on_error=False, result_action="return_value")
        return status or 0, capsys.readouterr().out

    return run


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No test may reach YouTube, whatever it forgets."""
    from handmill.sharing import downloader

    real = downloader.download

    def download(source, *arguments):
        assert source.uri.startswith("http://127.0.0.1:")
        return real(source, *arguments)

    monkeypatch.setattr(downloader, "download", download)
