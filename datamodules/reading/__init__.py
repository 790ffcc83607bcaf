"""One streaming reader for every tool's data: files, folders and Hub datasets."""

from .cells import decimal_mark, is_blank, read_number, read_value
from .columns import Columns
from .file_reading import FileReading
from .inputs import Inputs
from .options import Options
from .rows import LeftOut, Row, Unclear
from .source import Source

__all__ = [
    "Columns",
    "FileReading",
    "Inputs",
    "LeftOut",
    "Options",
    "Row",
    "Source",
    "Unclear",
    "decimal_mark",
    "is_blank",
    "read_number",
    "read_value",
]
