"""handmill serve."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter, validators


def serve(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4200,
    api_url: str | None = None,
) -> None:
    """Start a Prefect server, the work pool, the deployments and a worker. Ctrl-C stops them all.

    Args:
        port: The server's port, on loopback.
        api_url: Deploy to this Prefect server and work for it, in place of starting one.
    """
    from handmill.launch import serve as service

    def announce(address: str) -> None:
        print(f"handmill is ready. Start a run at {address}/deployments", flush=True)

    with suppress(KeyboardInterrupt):
        service.serve(port, api_url, announce)
