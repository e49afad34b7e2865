"""Process-wide settings that PyTorch reads once, so they must be made before it is imported."""

import os


def tune_process() -> None:
    # Large tensors come in huge pages, which spares a fifth of a step in page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Each batch has its own shapes. Caching oneDNN's kernels for a thousand of them would cost a gigabyte.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
