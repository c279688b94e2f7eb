"""Hand-model parameters from keypoints."""
