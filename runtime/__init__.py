"""Devices, tensors and dispatch. Private but for the names that `shaderloom` exports."""
