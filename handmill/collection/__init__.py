"""The steps of a collection as plain functions: extract, fit, curate, summarise."""
