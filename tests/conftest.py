import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real clips, photos and poses. CI must have it."""
    folder = os.environ.get("HANDMILL_TEST_DATA")
    if not folder:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("HANDMILL_TEST_DATA is not set")
    return Path(folder).resolve()
