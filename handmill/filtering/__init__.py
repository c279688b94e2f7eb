"""Which fitted hands become samples, and why the others do not."""
