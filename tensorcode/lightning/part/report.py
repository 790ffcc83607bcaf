"""What the card says about a run that trained one part of an Investigator."""

from tensorcode.tools.investigator import Investigator


def part_note(tool: Investigator, name: str) -> str:
    part = name.replace("episodic_", "retrieval ")
    trained = f"This run trained only the {part} (`tool.{name}`)."
    if tool.has_ranker:
        return f"{trained} The other parts are unchanged from the earlier stages."
    return f"{trained} The ranker is an untrained placeholder: do not use it to rank."
