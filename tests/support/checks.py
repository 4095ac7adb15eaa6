"""Run a call on fastseg and on the reference, and hold the one to the other."""

import operator
import re

import numpy as np
import pytest

import fastseg
from tests import reference
from tests.reference.accuracy import Expected, InvalidError, assert_close
from tests.reference.gradients import function_gradient, method_gradient
from tests.support import arrays, operations

FUNCTION_ROUTES = ["sorted", "unsorted", "sparse"]
METHOD_ROUTES = ["offsets", "ids", "gathered"]
ROUTES = FUNCTION_ROUTES + METHOD_ROUTES


def routes(op):
    """The ways to ask for `op` by segment."""
    if op in operations.LINEAR:
        return ROUTES
    return ["sorted", "unsorted", *METHOD_ROUTES] if op in operations.ARITHMETIC else METHOD_ROUTES


def with_routes(ops):
    return [(route, op) for op in ops for route in routes(op)]


def invalid(phrase=None):
    return pytest.raises(fastseg.InvalidArgumentError, match=phrase and re.escape(phrase))


def assert_same_bits(result, other):
    if type(result) is type(other) is tuple:
        for pair in zip(result, other, strict=True):
            assert_same_bits(*pair)
        return
    result, other = np.asarray(result), np.asarray(other)
    assert (result.dtype, result.shape) == (other.dtype, other.shape)
    assert result.tobytes() == other.tobytes()


def assert_values(result, expected, rtol=0.0):
    """Compare with literal values, for a result of any real dtype."""
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(result).astype(np.float64), expected, rtol=rtol)


def leaves(value):
    if isinstance(value, list | tuple) and not isinstance(value, Expected):
        return [leaf for item in value for leaf in leaves(item)]
    return [value] if isinstance(value, np.ndarray | np.generic | Expected) else []


def values_of(result):
    """A result without the positions that `topk` also gives."""
    return result[0] if type(result) is tuple else result


def garbage_like(result, layout="contiguous"):
    """An `out` for a result, which may be a pair."""
    if isinstance(result, tuple):
        return tuple(garbage_like(each, layout) for each in result)
    return arrays.LAYOUTS[layout](arrays.garbage(result.shape, result.dtype))


def litter(expected):
    """Free memory of the result's size, so that an element left unwritten is unlikely to be 0."""
    for each in leaves(expected)[:4]:
        arrays.garbage(np.shape(each.value), each.dtype)


class Checker:
    """Calls a function or method by name, checks all that can be checked, and returns the result.

    It checks dtype, shape and values, or the error; that the inputs are unchanged; and that the
    result shares no memory with them.
    """

    def __init__(self, fs, target=None, oracle=reference):
        self.fs = fs
        self.target = fs if target is None else target
        self.oracle = oracle

    def segments(self, constructor, *args, **options):
        """Return a checker for the methods of `Segments.<constructor>(...)`."""
        target = getattr(self.fs.Segments, constructor)(*args, **options)
        oracle = getattr(reference.Segments, constructor)(*args, **options)
        assert target.num_segments == oracle.num_segments
        return Checker(self.fs, target, oracle)

    def completed(self, name, args, options):
        """A method that needs more arguments than one array of data may be given only that."""
        if self.oracle is reference or len(args) > 1:
            return args, options
        return operations.operands(name, args[0]), operations.required(name) | options

    def __call__(self, name, *args, out=None, **options):
        function, (args, options) = getattr(self.target, name), self.completed(name, args, options)
        inputs = leaves([*args, *options.values()])
        before = [array.tobytes() for array in inputs]
        try:
            expected = getattr(self.oracle, name)(*args, **options)
        except InvalidError as error:
            with invalid(str(error)):
                function(*args, **options)
            result = None
        else:
            litter(expected)
            result = function(*args, **options, **({} if out is None else {"out": out}))
            assert out is None or all(map(operator.is_, leaves(result), leaves(out)))
            assert_close(result, expected)
        assert [array.tobytes() for array in inputs] == before, "an input was changed"
        assert not any(np.may_share_memory(a, b) for a in leaves(result) for b in inputs)
        return result

    def gradient(self, name, *args, cotangent=None, wrt=None, **options):
        """Check `vjp`'s result and its gradient, for a random cotangent unless one is given.

        Without `wrt`, it checks the gradient of each array of data, and returns the first.
        """
        args, options = self.completed(name, args, options)
        for other in operations.TRAITS[name].data[1:] if wrt is None else ():
            self.gradient(name, *args, cotangent=cotangent, wrt=other, **options)
        try:
            expected = getattr(self.oracle, name)(*args, **options)
        except InvalidError as error:
            with invalid(str(error)):
                self.fs.vjp(getattr(self.target, name), *args, wrt=wrt, **options)
            return None
        if cotangent is None:
            rng = np.random.default_rng(0)
            drawn = [arrays.values(rng, np.shape(e.value), e.dtype) for e in leaves(expected)]
            cotangent = drawn if isinstance(expected, list) else drawn[0]
        elif isinstance(expected, Expected) and not isinstance(cotangent, np.ndarray):
            cotangent = np.array(cotangent, expected.dtype)
        if wrt is not None:
            options["wrt"] = wrt
        inputs = leaves([cotangent, *args, *options.values()])
        before = [array.tobytes() for array in inputs]
        result, pullback = self.fs.vjp(getattr(self.target, name), *args, **options)
        assert_close(result, expected)
        if self.oracle is reference:
            expected = function_gradient(name, cotangent, *args, **options)
        else:
            expected = method_gradient(self.oracle, name, cotangent, *args, **options)
        litter(expected)
        gradient = pullback(cotangent)
        assert_close(gradient, expected)
        assert [array.tobytes() for array in inputs] == before, "an input was changed"
        assert not any(np.may_share_memory(a, b) for a in leaves(gradient) for b in inputs)
        return gradient

    def route(self, route, op, data, ids, size):
        """Express `op` of `data` by `ids` along one of the `ROUTES`: (checker, name, arguments).

        The sorted, sparse and offsets routes need sorted ids. Gathering routes read each row once.
        """
        ids = np.asarray(ids)
        if route == "sorted":
            return self, f"segment_{op}", (data, ids, size)
        if route == "unsorted":
            return self, f"unsorted_segment_{op}", (data, ids, size)
        if route == "offsets":
            offsets = np.searchsorted(ids, np.arange(size + 1))
            return self.segments("from_offsets", offsets), op, (data,)
        if route == "ids":
            return self.segments("from_ids", ids, size), op, (data,)
        indices = np.arange(len(ids))
        if route == "sparse":
            return self, f"sparse_segment_{op}", (data, indices, ids, size)
        return self.segments("from_ids", ids, size, indices=indices), op, (data,)

    def by(self, route, op, data, ids, size, **options):
        checker, name, args = self.route(route, op, data, ids, size)
        return checker(name, *args, **options)

    def gradient_by(self, route, op, data, ids, size, **options):
        checker, name, args = self.route(route, op, data, ids, size)
        return checker.gradient(name, *args, **options)

    def scrambled(self, rng, route, op, ids, size, row_shape, dtype, flavor="plain"):
        """As `route`, with random data, and with members and rows in any order the route allows."""
        ids = rng.permutation(ids) if route in ("unsorted", "ids", "gathered") else np.sort(ids)
        gathers = route in ("sparse", "gathered")
        rows = len(ids) // 2 + 1 if gathers else len(ids)
        data = arrays.values(
            rng, (size if op == "broadcast" else rows, *row_shape), dtype, flavor, op
        )
        if not gathers:
            return self.route(route, op, data, ids, size)
        indices = rng.integers(0, rows, len(ids))
        if route == "sparse":
            return self, f"sparse_segment_{op}", (data, indices, ids, size)
        return self.segments("from_ids", ids, size, indices=indices), op, (data,)

    def random(self, *description, **options):
        """Check a `scrambled` call."""
        checker, name, args = self.scrambled(*description)
        return checker(name, *args, **options)

    def random_gradient(self, *description, **options):
        checker, name, args = self.scrambled(*description)
        return checker.gradient(name, *args, **options)
