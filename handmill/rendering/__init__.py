"""Random pictures of hands with exact labels, for training networks."""
