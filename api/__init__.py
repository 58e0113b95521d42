"""Write a compute kernel once; run it on Vulkan and WebGPU."""
