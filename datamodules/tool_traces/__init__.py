"""Synthetic conversations with six toy tools."""

from .module import ToolTracesDataModule

__all__ = ["ToolTracesDataModule"]
