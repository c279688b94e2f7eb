"""Depth frames: reading them, finding and cropping the hand, and comparing crops."""
