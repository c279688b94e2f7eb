"""Prefect tasks: one thin task a stage, with retries, logs and artifacts."""
