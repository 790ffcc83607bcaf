"""Only the public package has this module. Importing it says so."""

from tensorcode.errors import left_out

raise ImportError(left_out(__name__), name=__name__)
