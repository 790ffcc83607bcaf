"""The loss side of distillation: how a teacher's scores count beside the labels."""

from dataclasses import dataclass

from torch import Tensor

from tensorcode import checks
from tensorcode.networks.batches import Batch, LossTerms
from tensorcode.networks.losses import kl_divergence, weighted


@dataclass(frozen=True)
class Distillation:
    """A batch without `teacher_scores` [B, C] keeps the loss on its labels as it is."""

    share: float = 0.5
    temperature: float = 2.0

    def __post_init__(self) -> None:
        checks.number(self.share, "distillation.share", 1e-3, 1)
        checks.number(self.temperature, "distillation.temperature", 1e-2, 100)

    def of_choices(self, on_labels: LossTerms, scores: Tensor, batch: Batch) -> LossTerms:
        if "teacher_scores" not in batch:
            return on_labels
        teacher, mask = batch["teacher_scores"], batch["candidate_mask"]
        losses = kl_divergence(scores, teacher, mask, temperature=self.temperature)
        return self._blend(on_labels, weighted(losses, batch["weight"]))

    def of_outcomes(
        self, on_labels: LossTerms, scores: Tensor, batch: Batch, centre: float, spread: float
    ) -> LossTerms:
        """The teacher predicts every plan, tried or not; a record's plans count as one outcome."""
        if "teacher_scores" not in batch:
            return on_labels
        teacher, mask = (batch["teacher_scores"] - centre) / spread, batch["candidate_mask"]
        errors = (scores.float() - teacher.float()).square().where(mask, 0.0)
        return self._blend(on_labels, weighted(errors.sum(1) / mask.sum(1), batch["weight"]))

    def _blend(self, on_labels: LossTerms, on_teacher: LossTerms) -> LossTerms:
        return LossTerms(
            *(a.lerp(b, self.share) for a, b in zip(on_labels, on_teacher, strict=True))
        )
