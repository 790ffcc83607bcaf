"""The rows that gave no record: counted, reported together, or passed on in step."""

from collections import deque

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Unreadable

from .plan import Plan
from .rows import Gap, LeftOut, Unclear

_LISTED_FAULTS = 10
# Past this many, reading on would only delay the message.
_MOST_FAULTS = 1_000


class Rejects:
    def __init__(self, plan: Plan, *, in_step: bool, skip: bool) -> None:
        self._plan, self._in_step, self._skip = plan, in_step, skip
        self._faults: list[str] = []
        #: With `in_step`, those since the last record.
        self.waiting: deque[Unreadable] = deque()

    def add(self, place: str, error: InputError, id_: object = None) -> None:
        message = str(error) if str(error).startswith(place) else f"{place}: {error}"
        if isinstance(error, Unclear):
            raise Unclear(message) from None
        if self._in_step:
            if type(error) is LeftOut:
                message = f"{place}: there is no result for a row {error}"
            has_id = type(id_) in (str, int) and id_ != "" and checks.is_encodable(str(id_))
            named = str(id_) if has_id else None
            self.waiting.append(Unreadable(place, message, named, isinstance(error, LeftOut)))
        elif isinstance(error, LeftOut):
            if not isinstance(error, Gap):
                self._plan.leave_out(str(error), place)
        elif self._skip:
            self._plan.leave_out("that cannot be read", place)
        else:
            self._faults.append(message)
            if len(self._faults) == _MOST_FAULTS:
                self.report("At least ")

    def report(self, qualifier: str = "") -> None:
        if not (faults := self._faults):
            return
        skip = "with data.skip_bad_rows=true"
        if len(faults) == 1:
            raise InputError(f"{faults[0].rstrip('.')}. Mend the row, or leave it out {skip}")
        count = (
            f"{qualifier}{len(faults):,} rows cannot be read. Mend them, or leave them out {skip}"
        )
        raise InputError("\n  ".join([count, *faults[:_LISTED_FAULTS]]))
