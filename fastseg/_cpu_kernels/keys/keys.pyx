"""Numbering the distinct values of columns of keys, for `Segments.from_keys`.

`fastseg/_segments/numbering.py` chooses among these kernels. Each result is unique, so their tasks
may depend on the number of threads.
"""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "sort/records.pxi"
include "sort/sample_sort.pxi"
include "keys/digits.pxi"
include "keys/label.pxi"
include "keys/direct.pxi"
include "keys/texts.pxi"
include "keys/text_keys.pxi"
include "keys/hashing.pxi"
include "keys/text_sort.pxi"
