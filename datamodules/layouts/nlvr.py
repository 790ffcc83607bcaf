"""NLVR in the publisher's layout: a sentence about an image, and whether it is true."""

from collections.abc import Iterator
from pathlib import Path

from tensorcode import checks
from tensorcode.files import blaming

from ..reading import Row


def is_nlvr(row: Row) -> bool:
    return {"sentence", "identifier", "directory"} <= row.fields.keys()


def nlvr_rows(row: Row, table: Path) -> Iterator[Row]:
    """One for each order of the boxes that has an image. `structured_rep` gives the image away."""
    with blaming(row.place):
        checks.fields(row.fields, "the record", ("sentence", "identifier", "directory"))
        name = checks.identifier(row.fields["identifier"], "identifier")
    stem = f"images/{row.fields['directory']}/{table.name.partition('.')[0]}-{name}"
    images = [f"{stem}-{order}.png" for order in range(6)]
    for image in [image for image in images if (table.parent / image).is_file()] or images[:1]:
        fields = {"image": image, "question": row.fields["sentence"], "id": name}
        # The four examples of one sentence share the first part of their identifier.
        fields |= {"target": row.fields.get("label"), "group": name.partition("-")[0]}
        yield row._replace(fields=fields)
