"""The camera of a shot: its focal length, whether it moves, and its pose in each frame."""
