"""Training (Kulon et al., section 4.4), resumable and on one or several processes."""
