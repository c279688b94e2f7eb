import pytest

from handmill.launch.server import own_server


@pytest.fixture(scope="module")
def prefect_url():
    """One server for a module's runs in this process."""
    with own_server(port=0, has_ui=False) as address:
        yield f"{address}/api"
