"""The Decision: an Investigator under its own saved identity."""

from tensorcode.tools.investigator import Investigator


class Decision(Investigator):
    """Chooses among supplied options."""
