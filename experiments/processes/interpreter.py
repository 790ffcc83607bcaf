"""Settings for a process of our own, made before anything heavy is imported."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune_interpreter() -> None:
    # Importing PyTorch and Lightning makes a million objects that are never freed. Scanning them
    # again and again, and once more at exit, would be nearly half of a short command.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)
    # oneDNN's thousand kept kernels would pin the freed memory between them: with texts of many
    # lengths in bf16, a run grew by 60 MB a step.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is fresh memory from the kernel, and page faults then take
        # a good part of a CPU step.
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
