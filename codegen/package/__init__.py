"""Running the stages in order, and writing what they make to disk."""
