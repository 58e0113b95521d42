"""A variant to shader source: its template rendered, then wrapped or, if it is raw, adopted."""
