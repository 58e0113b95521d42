"""The built-in kernel library: specs, templates and NumPy references."""
