import numpy as np


def above(x, also):
    return x > 0 if also is None else (x > 0) | also


def flip(flags):
    return flags, ~flags


def either(a, b):
    return a ^ b


def votes(ballots):
    return np.sum([each.ravel() for each in ballots], axis=0)


def rising(x):
    return x & ~np.concatenate([[False], x])[:-1]
