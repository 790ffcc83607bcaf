"""A model's own chat template, rendered in transformers' sandbox.

What a template can do is found by rendering made-up turns. What it cannot do is put as text: a
system message at the head of the user's, and tools in the `[TOOL:…]` protocol.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby

from tensorcode import checks
from tensorcode.agent.call_format import CallFormat
from tensorcode.agent.turns import Turn, in_protocol
from tensorcode.checks import Json
from tensorcode.errors import InputError

#: For a model that was published without one.
PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role + ': ' + m.content }}"
    "{{ eos_token if m.role == 'assistant' }}{{ '\\n' }}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
_PROBE = "probetext"
_ASKED = Turn("user", "probequestion")
_TOOL = {"name": "probetool", "description": "", "parameters": {"type": "object", "properties": {}}}
_CALL = {"name": "probetool", "arguments": {}}


class ChatTemplate:
    def __init__(self, source: object, special_tokens: Json, without_end: Callable[[str], str]):
        """`source` is a template, or several by name. `without_end` cuts a reply at its end."""
        named = {"default": source} if isinstance(source, str) else source
        self._sources = checks.fields(named, "chat_template", ["default"])
        for name, template in self._sources.items():
            checks.text(template, f"chat_template.{name}")
        self._special_tokens = {
            role: token for role, token in special_tokens.items() if role.endswith("_token")
        }
        self._without_end = without_end

    def prompt(self, turns: Sequence[Turn], tools: Sequence[Json] = ()) -> str:
        """The turns and the opening of the assistant's next one."""
        return self._rendered(*self._adapted(turns, tools), opening=True)

    def example(self, turns: Sequence[Turn], tools: Sequence[Json] = ()) -> tuple[str, str]:
        """The prompt for the last turn, and all that the template writes after that."""
        return self._example(*self._adapted(turns, tools))

    @cached_property
    def closing(self) -> str:
        """What follows the text of the assistant's turn."""
        _, text, after = self._rendered([_ASKED, Turn("assistant", _PROBE)]).rpartition(_PROBE)
        if not text:
            raise InputError("the chat template does not show messages that are plain text")
        return after

    @cached_property
    def lead_in(self) -> str:
        """What the assistant writes before its text, such as an empty thought."""
        return self.example([_ASKED, Turn("assistant", _PROBE)])[1].partition(_PROBE)[0]

    @cached_property
    def call_format(self) -> CallFormat | None:
        """None unless the template shows tools and results, and its calls can be read back."""

        def written(call: Json) -> str:
            reply = self._example([_ASKED, Turn("assistant", "", calls=[call])], [_TOOL])[1]
            return self._without_end(reply)

        answered = [_ASKED, Turn("assistant", "", calls=[_CALL]), Turn("tool", _PROBE)]
        shows_tools = "probetool" in self._tried([_ASKED], [_TOOL])
        if shows_tools and _PROBE in self._tried(answered, [_TOOL]):
            with suppress(InputError):
                return CallFormat.of(written)
        return None

    @cached_property
    def takes_several_calls(self) -> bool:
        twice = [_ASKED, Turn("assistant", "", calls=[_CALL, _CALL])]
        try:
            reply = self._example(twice, [_TOOL])[1]
        except InputError:
            return False
        return bool(self.call_format and len(self.call_format.read(reply).calls) == 2)

    @cached_property
    def takes_system(self) -> bool:
        return _PROBE in self._tried([Turn("system", _PROBE), _ASKED])

    @cached_property
    def _takes_results(self) -> bool:
        earlier = [_ASKED, Turn("assistant", "a")]
        as_tool, as_assistant = (
            self._tried([*earlier, Turn(r, _PROBE)]) for r in ("tool", "assistant")
        )
        return _PROBE in as_tool and as_tool != as_assistant

    def _adapted(
        self, turns: Sequence[Turn], tools: Sequence[Json]
    ) -> tuple[list[Turn], Sequence[Json]]:
        shown = list(turns)
        uses_tools = tools or any(turn.calls or turn.role == "tool" for turn in turns)
        if uses_tools and not self.call_format:
            shown, tools = in_protocol(shown, tools), ()
            shown = shown if self._takes_results else _results_as_requests(shown)
        if shown[0].role == "system" and not self.takes_system:
            system, *shown = shown
            asked = [shown.pop(0).text] if shown and shown[0].role == "user" else []
            shown.insert(0, Turn("user", "\n\n".join([system.text, *asked])))
        return shown, tools

    def _example(self, turns: Sequence[Turn], tools: Sequence[Json]) -> tuple[str, str]:
        prompt, whole = (
            self._rendered(turns[:-1], tools, opening=True),
            self._rendered(turns, tools),
        )
        if whole.startswith(prompt):
            return prompt, whole[len(prompt) :]
        # Some templates move the system message or the tools once a reply follows them.
        asked = self._rendered([_ASKED], opening=True)
        alone = self._rendered([_ASKED, turns[-1]])
        if alone.startswith(asked):
            return prompt, alone[len(asked) :]
        if turns[-1].calls:
            raise InputError("the chat template's reply does not follow on from its own prompt")
        return prompt, turns[-1].text + self.closing

    def _tried(self, turns: Sequence[Turn], tools: Sequence[Json] = ()) -> str:
        try:
            return self._rendered(turns, tools)
        except InputError:
            return ""

    def _rendered(
        self, turns: Sequence[Turn], tools: Sequence[Json] = (), *, opening: bool = False
    ) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        source = (tools and self._sources.get("tool_use")) or self._sources["default"]
        try:
            texts = render_jinja_template(
                [messages_of(turns)],
                tools=[{"type": "function", "function": tool} for tool in tools] or None,
                chat_template=source,
                add_generation_prompt=opening,
                **self._special_tokens,
            )
        except Exception as error:  # a template can fail in any way, and some do on purpose
            raise InputError(f"the chat template refuses these turns: {error!s:.300}") from None
        return str(texts[0][0])


def _results_as_requests(turns: Sequence[Turn]) -> list[Turn]:
    found: list[Turn] = []
    for is_result, group in groupby(turns, lambda turn: turn.role == "tool"):
        own = list(group)
        results = "\n".join(f"Tool result: {turn.text}" for turn in own)
        found += [Turn("user", results)] if is_result else own
    return found


def messages_of(turns: Sequence[Turn]) -> list[Json]:
    """As transformers has them. Some templates want ids of nine letters or digits."""
    messages, made, answered = [], list[Json](), 0
    for turn in turns:
        message: Json = {"role": turn.role, "content": turn.text}
        if turn.calls:
            answered = len(made)
            made += (
                {"id": f"call{number:05}", "type": "function", "function": call}
                for number, call in enumerate(turn.calls, answered)
            )
            message["tool_calls"] = made[answered:]
        elif turn.role == "tool" and answered < len(made):
            call = made[answered]
            message |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            answered += 1
        messages.append(message)
    return messages
