"""One streaming reader for every tool's data: files, folders and Hub datasets."""

from .cells import decimal_mark, is_blank, read_number, read_value
from .columns import Columns, Row
from .source import Source

__all__ = ["Columns", "Row", "Source", "decimal_mark", "is_blank", "read_number", "read_value"]
