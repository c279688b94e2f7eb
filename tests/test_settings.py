import pytest

from handmill.errors import UsageError
from handmill.settings import Settings


def load(tmp_path, content, **overrides):
    (tmp_path / "run.toml").write_bytes(content)
    return Settings.load(tmp_path / "run.toml", **overrides)


def test_a_file_saved_by_notepad_is_read_and_options_override_it(tmp_path):
    settings = load(tmp_path, b"\xef\xbb\xbffps = 2\r\nmax-per-video = 7\r\nmodel = 'mano.zip'\r\n", fps=3)
    assert (settings.fps, settings.max_per_video, settings.model) == (3, 7, tmp_path / "mano.zip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_per_vidoe = 3", "did you mean 'max_per_video'"),
        (b"FPS = 3", "did you mean 'fps'"),
        (b"fps = 0", "fps: .*greater than"),
        (b"fps = nan", "fps: .*finite"),
        (b"fps = 2,5", "line 1"),
        (b"solver = 'quick'", "'fast' or 'paper'"),
        (b'model = "C:\\Users\\me\\mano"', "single quotes"),
        (b'model = "C:\\new\\table.pkl"', "single quotes"),
        ("fps = 2".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, content)


def test_the_proxy_is_never_shown():
    settings = Settings(proxy="http://me:hunter2@localhost:1")
    assert "hunter2" not in repr(settings) + settings.model_dump_json()
