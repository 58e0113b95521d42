"""YAML to validated specs, each op's signature, and its variants."""
