"""Marks that were made in another tool, as COCO keypoints."""
