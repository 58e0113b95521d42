"""From a call to the dispatches that serve it."""
