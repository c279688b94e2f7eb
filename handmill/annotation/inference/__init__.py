"""The stages from a few marked frames to a pose for every frame."""
