"""Tuning tables: which variant won for which call on one device. docs/tuning.md has the format."""
