"""Videos in, a curated 3D hand-mesh dataset out."""
