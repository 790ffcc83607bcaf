"""Train, evaluate and export TensorCode tools."""

__version__ = "0.2.0"
