"""Settings for a process of our own, made before anything heavy is imported."""

import atexit
import gc


def tune_interpreter() -> None:
    # Importing PyTorch and Lightning makes a million objects that are never freed. Scanning them
    # again and again, and once more at exit, would be nearly half of a short command.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)
