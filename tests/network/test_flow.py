"""The command, through the Prefect flow."""

from prefect.artifacts import Artifact

from handmill.cli import app
from handmill.launch.server import own_server
from handmill.network.checkpoint import read_description


def test_the_command_trains_and_shows_its_curves_in_prefect_each_time(dataset, tmp_path, capsys):
    (config := tmp_path / "tiny.toml").write_text(
        "encoder = 'test_resnet'\npretrained = false\nmax-steps = 9"
    )
    words = ["train", dataset, "--out", tmp_path / "run", "--config", config, "--max-steps", 2]
    with own_server(port=0, has_ui=False):
        shown = set()
        for _ in ("training", "finished"):
            app([str(word) for word in words], result_action="return_value")
            pictures = [Artifact.get(key) for key in ("training-curves", "predictions")]
            assert all("base64" in each.data and each.id not in shown for each in pictures)
            assert "val_error_px" in Artifact.get("training-losses").data
            shown |= {each.id for each in pictures}
    assert read_description(tmp_path / "run").step == 2
    out, err = capsys.readouterr()
    assert "Step 2 of 2, on 37 samples. Validation error" in out and "Step 1 of 2, on 37 samples. Loss" in err
