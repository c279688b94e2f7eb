"""Prefect flows: the order of the work, nothing else."""

import handmill.tasks  # noqa: F401  (turns Prefect's telemetry off before any flow imports it)
