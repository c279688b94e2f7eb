"""OpenPose, through its bindings or its JSON files."""
