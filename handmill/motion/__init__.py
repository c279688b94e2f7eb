"""From the hands of single frames to sequences: whose they are, how they move, and where they pause."""
