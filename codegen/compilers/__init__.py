"""Shader source to validated WGSL, GLSL and SPIR-V."""
