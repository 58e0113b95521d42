"""The generator: spec, variants, source, binary, registry. Private; use `shaderloom.generate`."""
