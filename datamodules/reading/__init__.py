"""One streaming reader for every tool's data: files, folders and Hub datasets."""

from tensorcode.datamodules.reading.cells import decimal_mark, is_blank, read_number, read_value
from tensorcode.datamodules.reading.columns import Columns, Row
from tensorcode.datamodules.reading.source import Source

__all__ = ["Columns", "Row", "Source", "decimal_mark", "is_blank", "read_number", "read_value"]
