"""Checking ids and grouping members: `id_range`, `find_runs`, `sort_members` and their kin."""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "runtime/buckets.pxi"
include "group/survey.pxi"
include "group/runs.pxi"
include "group/sort.pxi"
include "group/far_sort.pxi"
