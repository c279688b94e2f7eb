"""The dataset on disk or in object storage."""
