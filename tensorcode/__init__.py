"""Train, evaluate and export TensorCode tools."""

__version__ = "0.1.0"
