"""Patient representations and risk prediction from health records. The Python interface is `mlrl.api`."""

import os

__version__ = "0.1.0"

# PyTorch reads these once, so they are set before anything imports it.
# Large tensors come in huge pages, which spares a fifth of a training step in page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# Each batch has its own shapes. Caching oneDNN's kernels for a thousand of them would cost a gigabyte.
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
