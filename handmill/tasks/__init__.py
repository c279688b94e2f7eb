"""Prefect tasks: one thin task a stage, with retries, logs and artifacts."""

import os

# Prefect reads these as it is imported, and reports usage unless they say otherwise.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

# Its client would also ask a proxy for a server on this very machine.
_direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
if _direct != "*" and any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{_direct},127.0.0.1,localhost".lstrip(",")
