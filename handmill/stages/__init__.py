"""The stages of a collection as plain functions from table to table: detect, fit and filter."""
