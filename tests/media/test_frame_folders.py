import pytest

from handmill.media.frame_folders import series_in


@pytest.mark.parametrize("pattern", ["{}.jpg", "{:03d}.jpg", "take2_{}.png"])
def test_names_that_differ_in_their_last_number_are_one_series(tmp_path, pattern):
    files = [(number, pattern.format(number)) for number in range(102)]
    for _, name in files:
        (tmp_path / name).touch()
    assert list(series_in(tmp_path).values()) == [files]
