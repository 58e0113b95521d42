"""Tensors, and the memory behind them."""
