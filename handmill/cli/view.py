"""handmill view."""

from typing import Annotated

from cyclopts import Parameter

from handmill.cli.options import Model


def view(
    dataset: str,
    /,
    *,
    model: Model = None,
    port: int | None = None,
    open_browser: Annotated[bool, Parameter(name="--browser")] = True,
) -> None:
    """Browse, review and correct a dataset in a web page that only this machine can reach.

    Args:
        dataset: The dataset's folder, or s3://bucket/prefix.
        port: By default 8765, or any free port if that is in use.
        open_browser: Open the page, if there is a desktop.
    """
    from handmill.web.library import Library
    from handmill.web.server import serve
    from handmill.web.viewer import PAGE, Viewer

    with Library(dataset).kept_current() as library:
        serve(PAGE, Viewer(library).routes(), port, open_browser)
