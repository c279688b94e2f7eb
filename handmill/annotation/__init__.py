"""Semi-automatic labelling of depth sequences (Oberweger et al. 2016).

Lengths are in millimetres. The solvers know right hands only: a left hand's camera has a negative focal
length in x, which projects the mirrored hand onto the same pixels.
"""
