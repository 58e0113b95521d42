"""A library as code for each host language."""
