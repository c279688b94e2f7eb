"""What the network learns from: stored samples, their augmented views, and rendered hands."""
