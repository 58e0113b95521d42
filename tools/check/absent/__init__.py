"""Checking for a device that is not here, from its profile. docs/other-gpus.md tells how."""
