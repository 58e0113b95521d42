"""Models in other formats, recorded as graphs."""
