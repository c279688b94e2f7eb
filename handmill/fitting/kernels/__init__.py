"""The fast solver's compiled code: one source, which runs on CPU vector registers and on CUDA threads."""
