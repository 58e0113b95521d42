"""WGSL to Vulkan GLSL."""
