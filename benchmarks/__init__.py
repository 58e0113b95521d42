"""Benchmarks. Run them with `./nox -s bench`; docs/performance.md has the method."""
