"""What needs both the generator and the runtime: check, tune, export and the command line."""
