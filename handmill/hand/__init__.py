"""The hand model, its camera, its rendering and its metrics."""
