"""What `tensorcode chat` adds for a cognitive Chatbot: sources to show, revise and remove."""

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.tools.cognition import Evidence
from tensorcode.tools.cognition.chat import CognitiveChatSession
from tensorcode.tools.cognition.session import CognitiveSession

COMMANDS = ("/evidence", "/revise", "/remove", "/sources")
HELP = (
    "/evidence TEXT adds a source, and /sources lists those that were given here. "
    "/revise N TEXT and /remove N change the words that were last shown as [N]."
)


class SourceList:
    """The sources that were last shown, by their numbers."""

    def __init__(self) -> None:
        self._sources: list[Json] = []

    def explanation(self, result: Json) -> list[str]:
        """What a reply rests on, or why there is none."""
        abstention = result["abstention"]
        if abstention is None:
            return self._shown(result["citations"])
        if abstention["reason"] == "sources_disagree":
            return ["These sources disagree:", *self._shown(abstention["sources"])]
        return [*self._shown([]), "No source answers this question."]

    def run(self, session: CognitiveChatSession, command: str, rest: str) -> list[str]:
        mind = session.mind
        if command == "/sources":
            active = [vars(record) | {"evidence_id": record.id} for record in mind.active_evidence]
            return self._shown(active) or ["No source was given in this conversation."]
        if command == "/evidence":
            mind.ingest([Evidence(f"typed-{mind.state.revision}", rest, "terminal")])
            return []
        number, _, text = rest.partition(" ")
        numbered = {str(place): source for place, source in enumerate(self._sources, 1)}
        if number not in numbered or (command == "/revise") != bool(text):
            raise InputError("write /revise N TEXT or /remove N, for words that were shown as [N]")
        _replace(mind, numbered[number], text.strip())
        return [f"[{number}] is {command[1:]}d for this conversation."]

    def _shown(self, sources: list[Json]) -> list[str]:
        self._sources = sources
        return [
            f"  [{number}] {source['source_id']}: {' '.join(source['text'].split())}"
            for number, source in enumerate(sources, 1)
        ]


def _replace(mind: CognitiveSession, shown: Json, text: str) -> None:
    """Only the words that were shown change, as the rest of their source holds other facts."""
    name = mind.ledger.logical_id(shown["evidence_id"])
    whole = mind.current(name).text
    if shown["text"] not in whole:
        raise InputError("those words have been changed already; ask again to see the new ones")
    if (revised := whole.replace(shown["text"], text)).strip():
        mind.revise_evidence(name, revised)
    else:
        mind.remove_evidence(name)
