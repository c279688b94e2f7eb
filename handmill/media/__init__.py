"""Link lists, downloads, video frames and photos."""
