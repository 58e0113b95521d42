"""The modules of a generated package."""
