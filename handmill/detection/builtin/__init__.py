"""The built-in detector, on MediaPipe's networks."""
