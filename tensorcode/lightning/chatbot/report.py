"""What the card and the report say about a Chatbot."""

from dataclasses import dataclass

from tensorcode.agent.chat_template import PLAIN_TEMPLATE
from tensorcode.checks import Json
from tensorcode.lightning.chatbot.characters import GAINED
from tensorcode.lightning.chatbot.data import ChatData, reply_scores
from tensorcode.lightning.chatbot.prediction import asked
from tensorcode.lightning.contract import Details, Rows
from tensorcode.lightning.evaluation.generated_text import worst_texts
from tensorcode.lightning.roles import Reporter
from tensorcode.text.prompts import transcript
from tensorcode.tools.chatbot import Chatbot


@dataclass
class ChatReporter(Reporter):
    bot: Chatbot
    data: ChatData
    lora: Json
    from_untouched_foundation: bool

    def usage(self) -> str:
        return 'print(tool("Why did the backup fail?"))'

    def details(self, rows: Rows, split: str) -> Details:
        scores = reply_scores(self.data, rows, split)
        worst = worst_texts(scores)
        records = self.data.records(split, rows["row"][worst])
        mistakes = [
            {
                "prompt": record.inputs.get("prompt") or transcript(asked(record)),
                "expected": record.target[0],
                "written": rows["text"][row],
                "f1": f"{scores[row, 1]:.2f}",
            }
            for row, record in zip(worst, records, strict=True)
        ]
        return Details(mistakes)

    def facts(self) -> Json:
        return {"lora": self.lora} if self.lora else {}

    def about_metrics(self) -> str:
        return (
            "Replies are generated and unverified. F1 and exact match count words shared with the "
            "given reply, so they say little about open-ended chat. The `squad_` metrics ignore "
            "case, punctuation and articles, and suit only short answers to questions."
        )

    def notes(self) -> list[str]:
        notes = [self.about_metrics()]
        if self.bot.is_decoder:
            is_own = self.bot.config["chat_template"] != PLAIN_TEMPLATE
            notes.append(
                "The `tensorcode` 0.4 package refuses a Chatbot on a decoder. Prompts follow "
                + ("the foundation's chat template." if is_own else "the form `role: text`.")
            )
        if self.bot.system:
            notes.append(
                "The artifact holds the system message that all training conversations share, and "
                "uses it where a conversation has none."
                + " The `tensorcode` 0.4 package leaves it out."
                * (not self.bot.is_decoder)
            )
        if self.bot.extras.get(GAINED):
            notes.append(
                "The foundation's tokenizer could not write the training replies, so it has gained "
                "tokens for bytes and white space."
            )
        if self.from_untouched_foundation:
            notes.append("The `untrained` baseline is the untouched foundation, on equal prompts.")
        if "foundation" not in self.bot.config:
            notes.append("The tokenizer holds pieces of words that several training records share.")
        if self.lora:
            notes.append(f"Tuned with LoRA of rank {self.lora['rank']}, since merged.")
        return notes
