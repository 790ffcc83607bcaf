"""What cognition needs of the Investigator that owns it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorcode.checks import Json
from tensorcode.tools.candidate_cache import CandidateCache
from tensorcode.tools.cognition.policy import Screening, settings_from
from tensorcode.tools.proposer import Proposer
from tensorcode.tools.ranking_inputs import Case
from tensorcode.tools.retrieval_encoder import RetrievalEncoder
from tensorcode.tools.verifier import Verifier

if TYPE_CHECKING:
    from tensorcode.tools.cognition.documents import Documents


class Reasoner(Proposer):
    verifier: Verifier | None
    episodic_encoder: RetrievalEncoder | None
    sentence_cache: CandidateCache
    documents: "Documents | None"

    @property
    def screening(self) -> Screening | None:
        """How evidence is weighed, if this tool departs from the format's plain policy."""
        given = self.extras.get("screening")
        return None if given is None else settings_from(Screening, given, "screening")

    def investigations(self, cases: Sequence[Case], count: int) -> list[Json]:
        raise NotImplementedError
