"""Rewrites that bring a raw shader's WGSL within the subset, and within what one dispatch binds.

Each takes a `Parsed` shader and gives its new source. Every line keeps its number, and what is
added comes after the last.
"""
