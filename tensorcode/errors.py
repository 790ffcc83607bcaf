"""The errors whose message alone tells a user what to do. Commands print them without a trace."""


class TensorCodeError(Exception):
    """Base of every expected failure."""


class InputError(TensorCodeError, ValueError):
    """A value, record, file or setting is not acceptable."""


class DialogueError(InputError):
    """The conversation context leaves too little room; a shorter one may do."""


class NotFoundError(TensorCodeError, FileNotFoundError):
    """A file, folder or Hub repository cannot be found or reached."""


class WeightsError(TensorCodeError, RuntimeError):
    """Stored tensors are damaged or do not fit their configuration."""


class RunError(TensorCodeError, RuntimeError):
    """A run cannot go on, or its result cannot be exported."""


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch and safetensors tell so only in their wording."""
    wording = "out of memory" in str(error) or "allocate memory" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError | OSError) and wording)


def left_out(name: str) -> str:
    """For a name that only the public `tensorcode` package has."""
    return (
        f"{name} is not part of tensorcode-lightning, which has the tools of the public "
        "`tensorcode` package, but not its operations, integrations or tracing. Both are imported "
        "as `tensorcode`, so install that package in an environment of its own. Artifacts move "
        "between the two."
    )
