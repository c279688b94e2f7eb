"""One module for each format that other tools read."""
