"""Checking a dataset, describing it, and getting it to other people and other tools."""
