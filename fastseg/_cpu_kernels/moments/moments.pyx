"""Co-moments, for covariances, correlations and weighted variances.

`reduce` and `scatter` are like the primitives of those names, with two blocks of any real dtype:
`x`, and `second`. That is y, of the same shape, or if `is_weighted` a block (outer or 1, members,
1) of weights. The recipe's finish is ROOT for a correlation or standard deviation.

`out` is a float block of results. Or it is a C-contiguous float64 array with one more axis, which
gets the `FIELDS` of moments.h. Ids and rows have been checked, so there are no faults to report.
"""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "runtime/cuts.pxi"
include "runtime/staging.pxi"
include "moments/job.pxi"
include "moments/by_runs.pxi"
include "moments/by_tables.pxi"
