"""Starting the flows: from Python or the command line, or as a service with its own server and worker."""

import handmill.tasks  # noqa: F401  (turns Prefect's telemetry off before anything imports it)
