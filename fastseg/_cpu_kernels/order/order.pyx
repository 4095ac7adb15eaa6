"""The primitives that pick members or put them in order: `order`, `find_ends`, `shift_members`.

Each result is unique, so their tasks may depend on the number of threads.
"""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "runtime/cuts.pxi"
include "runtime/staging.pxi"
include "sort/records.pxi"
include "sort/sample_sort.pxi"
include "sort/select.pxi"
include "order/words.pxi"
include "order/answers.pxi"
include "order/distinct.pxi"
include "order/quantiles.pxi"
include "order/long_runs.pxi"
include "order/runs.pxi"
include "order/positions.pxi"
