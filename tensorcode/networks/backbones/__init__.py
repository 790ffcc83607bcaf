"""Pretrained transformers models as parts of a tool."""
