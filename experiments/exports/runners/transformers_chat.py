from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig


class Model:
    def __init__(self, folder: str) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self.model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        self.model.generation_config = GenerationConfig.from_pretrained(folder)

    def __call__(self, chats: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self.reply(**chat) for chat in chats]

    def prompt(self, messages: list[Any], tools: list[Any] | None = None) -> Any:
        return self.tokenizer.apply_chat_template(
            messages, tools, add_generation_prompt=True, return_tensors="pt"
        )

    def reply(self, messages: list[Any], tools: Any = None, **settings: Any) -> dict[str, Any]:
        inputs = self.prompt(messages, tools)
        ids = self.model.generate(**inputs, **settings)[0, inputs["input_ids"].shape[1] :].tolist()
        return {"text": self.tokenizer.decode(ids, skip_special_tokens=True).strip(), "ids": ids}
