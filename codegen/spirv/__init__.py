"""SPIR-V as shaderc writes it: reading it, the features that it needs, and bounds checks for it."""
