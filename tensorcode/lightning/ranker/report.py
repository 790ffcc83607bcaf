"""What the card says about any ranker."""

from dataclasses import dataclass

from tensorcode.lightning.ranker.data import RankingData
from tensorcode.lightning.ranker.prediction import RankerPredictor
from tensorcode.lightning.roles import Reporter
from tensorcode.tools.ranker import Ranker


@dataclass
class RankerReporter(Reporter):
    tool: Ranker
    data: RankingData

    def usage(self) -> str:
        fields = "".join(
            f"    {key!r}: {value!r},\n"
            for key, value in RankerPredictor().example(self.tool).items()
        )
        return f"receipt = tool({{\n{fields}}})\nprint(receipt['selected_id'])"

    def notes(self) -> list[str]:
        notes = ["Attention in a receipt shows routing; it does not explain the choice."]
        notes += self.tool.rank.notes
        if self.tool.rank.foundation is None:
            notes.append(
                "The vocabulary in `tensorcode_config.json` holds words from the training data."
            )
        return notes
