"""A collection without Prefect: which sources need work, their detection, and the batches that they fill."""
