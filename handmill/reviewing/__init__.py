"""People's work on single hands: correcting them, and keeping that work through later runs."""
