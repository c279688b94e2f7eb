"""Hand keypoints from frames: the detector protocol, three detectors, and tracking."""
