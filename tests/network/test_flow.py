"""The command, through the Prefect flow."""

from prefect.artifacts import Artifact

from handmill.cli import app
from handmill.launch.server import own_server
from handmill.network.checkpoint import read_description


def test_the_command_trains_and_shows_its_curves_in_prefect(dataset, tmp_path, capsys):
    (config := tmp_path / "tiny.toml").write_text(
        "encoder = 'test_resnet'\npretrained = false\nmax-steps = 9"
    )
    words = ["train", dataset, "--out", tmp_path / "run", "--config", config, "--max-steps", 2]
    with own_server(port=0, has_ui=False):
        app([str(word) for word in words], result_action="return_value")
        assert all("base64" in Artifact.get(key).data for key in ("training-curves", "predictions"))
        assert "val_error_px" in Artifact.get("training-losses").data
    assert read_description(tmp_path / "run").step == 2
    assert "Step 2 of 2, on 37 samples. Validation error" in capsys.readouterr().out
