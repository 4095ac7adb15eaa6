"""Property tests: any call gives the reference's value or its exact error, and changes no input.

They are seeded and quick. `FASTSEG_EXAMPLES=1000000 pytest tests/ops/test_properties.py` spreads
that many fresh examples over them.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import reference
from tests.reference.gradients import SELECTIONS
from tests.support import arrays, operations
from tests.support.checks import garbage_like, invalid
from tests.support.operations import FUNCTIONS, TRAITS
from tests.support.random_calls import RandomCall, Traits

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DIFFERENTIABLE_FUNCTIONS = [name for name in FUNCTIONS if TRAITS[name].differentiable]
DIFFERENTIABLE_METHODS = [op for op in operations.ALL_METHODS if TRAITS[op].differentiable]
TEST_COUNT = 2 + len(
    FUNCTIONS + DIFFERENTIABLE_FUNCTIONS + operations.ALL_METHODS + DIFFERENTIABLE_METHODS
)
LONG_RUN = int(os.environ.get("FASTSEG_EXAMPLES", "0"))


def inexact(dtypes):
    return [dtype for dtype in dtypes if dtype in arrays.FLOATS + arrays.COMPLEX]


def for_all(backend, run, dtypes, flavors=arrays.FLAVORS, spoiled=(False, False, True)):
    traits = st.tuples(
        st.integers(0, 2**64 - 1),
        st.sampled_from(dtypes),
        st.sampled_from(flavors),
        st.sampled_from([*arrays.LAYOUTS, "broadcast"]),
        st.sampled_from(arrays.INTEGERS),
        st.sampled_from(arrays.SKEWS),
        st.sampled_from(spoiled),
    )

    @settings(
        max_examples=-(-LONG_RUN // TEST_COUNT) or backend.size(15, 3),
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(traits.map(Traits._make))
    def holds(traits):
        run(RandomCall(traits))

    holds()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(check, backend, name):
    def run(call):
        args, options = call.function(name)
        check(name, *args, **options)

    for_all(backend, run, operations.dtypes_of(name))


@pytest.mark.parametrize("name", DIFFERENTIABLE_FUNCTIONS)
def test_gradients_of_functions(check, backend, name):
    def run(call):
        args, options = call.function(name)
        if name in operations.LOSSES:
            args = (options.pop("labels"), options.pop("logits"))
        check.gradient(
            name, *args, wrt=call.pick(None, *TRAITS[name].differentiable[1:]), **options
        )

    takes_infinities = name.endswith(("_min", "_max", "_sum", "_mean"))
    flavors = arrays.FLAVORS if takes_infinities else ["plain", "ties"]
    for_all(backend, run, inexact(operations.dtypes_of(name)), flavors)


def test_bad_ids_and_indices_of_a_segments(check, fs, backend):
    def run(call):
        count, size, rows = call.extent(), call.segment_count(), call.extent() + 1
        ids, indices = call.ids(count, size, dropped=True), call.ids(count, rows)
        data = call.data((rows, *call.row_shape()))
        kept = ids >= 0
        # A table is not needed to refuse an index that none can have, so those are named first.
        for wrong, phrase in [
            (ids >= size, "segment_ids[{}] = "),
            (kept & ((indices < 0) | (indices >= 2**63 - 1)), "indices[{}] == "),
            (kept & (indices >= rows), "indices[{}] == "),
        ]:
            if wrong.any():
                with invalid(phrase.format(*reference.first(wrong))):
                    fs.Segments.from_ids(ids, size, indices=indices).sum(data)
                return
        check.segments("from_ids", ids, size, indices=indices)("sum", data)

    for_all(backend, run, arrays.DTYPES, spoiled=[True])


def test_keys(fs, backend):
    def run(call):
        count = call.extent()
        columns = [call.data((count,)), call.ids(count, call.segment_count(), dropped=True)]
        rows = list(zip(*(reference.native(each).tolist() for each in columns), strict=True))
        present = sorted({row for row in rows if not np.isnan(row[0])})
        groups = fs.Segments.from_keys(*columns)
        assert list(zip(*(key.tolist() for key in groups.keys), strict=True)) == present
        numbers = {row: number for number, row in enumerate(present, 1)}
        found = groups.broadcast(np.arange(1, len(present) + 1))
        assert found.tolist() == [numbers.get(row, 0) for row in rows]

    for_all(backend, run, ["bool", *arrays.REALS])


def method_call(check, call, op):
    constructor, args, options, rows = call.grouping()
    groups = check.segments(constructor, *args, **options)
    if TRAITS[op].family == "dot":
        return groups, *call.dot(groups.oracle.num_segments, rows)
    rows = groups.oracle.num_segments if op == "broadcast" else rows
    return groups, *call.method(op, rows, len(groups.oracle.ids))


@pytest.mark.parametrize("op", operations.ALL_METHODS)
def test_methods(check, backend, op):
    def run(call):
        groups, args, options = method_call(check, call, op)
        result = groups(op, *args, **options)
        groups(op, *args, out=garbage_like(result, call.pick(*arrays.WRITABLE_LAYOUTS)), **options)

    for_all(backend, run, operations.dtypes_of(op), spoiled=[False])


@pytest.mark.parametrize("op", DIFFERENTIABLE_METHODS)
def test_gradients_of_methods(check, backend, op):
    def run(call):
        groups, args, options = method_call(check, call, op)
        if call.traits.flavor == "holes" and op not in SELECTIONS:
            options["skipna"] = True
        wrt = call.pick(None, "weights") if "weights" in options else None
        groups.gradient(op, *args, wrt=wrt, **options)

    flavors = ["plain", "ties", "holes"] if operations.takes(op, "skipna") else ["plain", "ties"]
    flavors = arrays.FLAVORS if op in SELECTIONS else flavors
    for_all(backend, run, inexact(operations.dtypes_of(op)), flavors, spoiled=[False])
