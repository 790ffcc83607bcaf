"""Finding the safetensors copy of a Hub model that was published with pickled weights only."""

from contextlib import suppress

_CONVERTER = "SFconvertbot"


def converted_revision(repo_id: str, commit: str) -> str | None:
    """The commit in which the Hub's own converter adds safetensors to just this one, if any."""
    from huggingface_hub import HfApi

    api = HfApi()
    # The client raises its own errors and those of its HTTP library; either way none was found.
    with suppress(Exception):
        for proposal in api.get_repo_discussions(
            repo_id, author=_CONVERTER, discussion_type="pull_request"
        ):
            if proposal.author == _CONVERTER:
                latest, *earlier = api.list_repo_commits(repo_id, revision=proposal.git_reference)
                if earlier and earlier[0].commit_id == commit:
                    return latest.commit_id
    return None
