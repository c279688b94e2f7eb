"""docs/exports.md against the product."""

import re
from pathlib import Path
from typing import get_args

from handmill.sharing.export import export
from handmill.sharing.formats.lerobot.features import VECTORS
from handmill.sharing.options import Format

PAGE = (Path(__file__).parents[2] / "docs/exports.md").read_text(encoding="utf-8")


def test_the_examples_run(moving, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("hands").symlink_to(moving.folder)
    export("hands", "webdataset", "hands-wds")
    export("hands", "pose", "hands-pose")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
    assert Path("hands-coco/annotations/train.json").exists()
    assert (names["picture"].shape, names["joints_2d"].shape) == ((256, 256, 3), (21, 2))
    assert f"{moving.names[0]} 20.0 (50, 1, 42, 3)" in capsys.readouterr().out


def test_every_format_and_feature_is_described():
    for name in (*get_args(Format), *VECTORS):
        assert re.search(rf"^\|[^|]*`{name}`", PAGE, re.MULTILINE), name
