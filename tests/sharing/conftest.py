import shutil
from types import SimpleNamespace

import pytest

from handmill.cli import app
from handmill.sharing.export import export
from tests.sharing.building import build, encode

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
