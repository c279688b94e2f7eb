"""Prefect tasks: one thin task a stage, with retries, logs and artifacts."""

import os

# Prefect reads these as it is imported, and reports usage unless they say otherwise.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
