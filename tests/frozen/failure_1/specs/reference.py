def outer(a, b, *, scale):
    return a[:, None] * b * scale
