"""The compressors that the schema declares."""

import subprocess
import sys

COUNT_DISTINCT_ENCODINGS = """
import numpy as np
from numcodecs import blosc
from allelo.store.schema import ARRAY_SPECS
blosc.set_nthreads(4)
values = np.random.default_rng(0).integers(256, size=2_000_000).astype(np.float32)
print(len({ARRAY_SPECS["signal"].compressor.encode(values) for _ in range(10)}))
"""


def test_equal_values_are_compressed_to_equal_bytes():
    """It needs a new process, since importing Zarr also turns Blosc's threads off."""
    assert subprocess.check_output([sys.executable, "-c", COUNT_DISTINCT_ENCODINGS]).strip() == b"1"
