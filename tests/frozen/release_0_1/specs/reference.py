def scale(x, *, by):
    return x * by
