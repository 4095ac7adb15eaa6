"""Record what a release stores and promises, for test_released.py to hold later code to.

    python -m tests.support.released_samples tests/data/COMMIT

Run it once per release, with that release's fastseg. Never regenerate an earlier folder.
"""

import contextlib
import datetime
import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch

import fastseg
from fastseg import Segments

DATA = np.float32([1, 2, 4, 8, 16])


def public_functions():
    """Every function, constructor and method, by its name within fastseg."""
    members = {name: getattr(fastseg, name) for name in fastseg.__all__}
    members |= {f"Segments.{name}": getattr(Segments, name) for name in dir(Segments)}
    return {
        name: member
        for name, member in members.items()
        if inspect.isroutine(member) and not name.rpartition(".")[2].startswith("_")
    }


def parameters_of(function):
    return [
        f"{each.kind.name} {each.replace(annotation=each.empty)}"
        for each in inspect.signature(function).parameters.values()
    ]


def describe_segments(segments):
    """All that a `Segments` shows, as JSON holds it."""
    keys = segments.keys
    return {
        "counts": segments.counts.tolist(),
        "sum": segments.sum(DATA).tolist(),
        "cumsum": segments.cumsum(DATA).tolist(),
        "keys": keys and [[str(key.dtype), *map(str, key)] for key in keys],
    }


def example_segments():
    days = np.array(["2025-03-02", "NaT", "2025-03-01", "2025-03-02", "2025-03-01"], "M8[D]")
    return {
        "from_ids": Segments.from_ids([2, -1, 0, 2, 0], 4),
        "from_ids, sorted": Segments.from_ids([0, 0, 1, 3, 3]),
        "from_ids, wide": Segments.from_ids([1, -(2**40), 0, 1, 0]),
        "from_ids, gathered": Segments.from_ids([1, -1, 0], indices=[3, 99, 1]),
        "from_ids, empty": Segments.from_ids([], 2, indices=[]),
        "from_offsets": Segments.from_offsets([0, 2, 2, 5]),
        "from_offsets, gathered": Segments.from_offsets([0, 1, 3], indices=[4, 0, 4]),
        "from_lengths": Segments.from_lengths([4, 0, 1]),
        "from_lengths, gathered": Segments.from_lengths([2, 1], indices=[1, 1, 2]),
        "from_keys": Segments.from_keys(list("babab"), [1.5, 1.5, np.nan, 2.0, 1.5]),
        "from_keys, dates": Segments.from_keys(days),
        "from_keys, objects": Segments.from_keys([2**70, "a", None, 1, "a"]),
    }


def example_columns():
    """Columns of four values, as each library holds them."""
    day = datetime.datetime(2025, 3, 1)
    values = {
        "numbers": [3, 1, 3, 2],
        "bools": [True, False, True, True],
        "text": ["b", "a", "b", "c"],
        "times": [day, day + datetime.timedelta(1), day, day],
        "dates": [day.date()] * 4,
        "spans": [datetime.timedelta(n) for n in (3, 1, 3, 2)],
    }
    widths = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    numbers = [*widths, "float32", "float64"]
    capitalised = [name.capitalize().replace("Uint", "UInt") for name in numbers]
    arrow = {
        "numbers": [*map(pa.type_for_alias, numbers), pa.dictionary(pa.int8(), pa.int64())],
        "bools": [pa.bool_()],
        "text": [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())],
        "times": [pa.timestamp("us"), pa.timestamp("ns", "UTC")],
        "dates": [pa.date32()],
        "spans": [pa.duration("ms")],
    }
    pandas = {
        "numbers": [*numbers, *capitalised, "int32[pyarrow]", "double[pyarrow]", "category"],
        "bools": ["bool", "boolean", "bool[pyarrow]"],
        "text": ["object", "str", "string[python]", "string[pyarrow]", "category"],
        "times": ["datetime64[ns]", "datetime64[s]", "datetime64[us, UTC]"],
        "dates": ["object", "date32[pyarrow]"],
        "spans": ["timedelta64[ns]"],
    }
    polars = {
        "numbers": [getattr(pl, name) for name in capitalised],
        "bools": [pl.Boolean],
        "text": [pl.String, pl.Categorical, pl.Enum(["a", "b", "c"])],
        "times": [pl.Datetime("us"), pl.Datetime("ns", "UTC")],
        "dates": [pl.Date],
        "spans": [pl.Duration("us")],
    }
    libraries = {
        "pandas": (pandas, lambda items, dtype: pd.Series(items, dtype=dtype)),
        "polars": (polars, lambda items, dtype: pl.Series(items, dtype=dtype)),
        "pyarrow": (arrow, pa.array),
        "chunked": (arrow, lambda items, dtype: pa.chunked_array([items[:1], items[1:]], dtype)),
    }
    columns = {}
    for library, (dtypes, build) in libraries.items():
        for kind, items in values.items():
            for dtype in dtypes[kind]:
                name = f"{library} {kind} {dtype}"
                columns[name] = build(items, dtype)
                if library != "pandas" or dtype not in [*widths, "bool"]:
                    columns[f"{name}, with a null"] = build([*items[:3], None], dtype)
    return columns


def dtypes_from(column):
    """The dtype of each call's result, for the calls that take this column."""
    pairs = Segments.from_ids([0, 0, 1, 1])
    calls = {
        "keys": lambda: Segments.from_keys(column).keys[0],
        "sum": lambda: pairs.sum(column),
        "mean": lambda: pairs.mean(column),
        "max": lambda: pairs.max(column),
        "weights": lambda: pairs.sum(DATA[:4], weights=column),
        "segment_sum": lambda: fastseg.segment_sum(column, [0, 0, 1, 1]),
        "partition": lambda: fastseg.dynamic_partition(column, [0, 1, 0, 1], 2)[0],
    }
    found = {}
    for name, call in calls.items():
        with contextlib.suppress(TypeError):
            found[name] = str(call().dtype)
    return found


class Model(torch.nn.Module):
    """It uses each of the core operators, and spells each kind of argument."""

    def forward(self, x, ids, labels):
        groups = Segments.from_ids(ids, 3)
        bags = Segments.from_offsets([0, 1, 4], indices=labels)
        pooled = groups.sum(x, weights=groups.softmax(x[:, 0]))
        peaks = fastseg.unsorted_segment_max(x, ids, 3)
        means = fastseg.segment_mean(x, [0, 0, 1, 1], 2)
        losses = fastseg.sparse_softmax_cross_entropy_with_logits(
            labels, x, ignore_index=1, label_smoothing=0.25
        )
        return (
            pooled,
            peaks[::2],
            losses,
            groups.max(x, fill_value=float("-inf"), skipna=True).exp(),
            bags.var(x, ddof=0.5),
            Segments.from_lengths(torch.tensor([2, 1])).cumsum(x, axis=1),
            fastseg.reduce_mean(x, axis=(0, -1), keepdims=True),
            torch.autograd.grad(means, x, x[:2])[0].detach(),
        )


def values_and_gradient(program, x, ids, labels):
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    outputs = program(x, torch.tensor(ids), torch.tensor(labels))
    (gradient,) = torch.autograd.grad(sum(each.square().sum() for each in outputs), x)
    return [each.tolist() for each in (*outputs, gradient)]


def write_program(folder):
    x = torch.ones(4, 3, dtype=torch.float64, requires_grad=True)
    program = torch.export.export(Model(), (x, torch.arange(4) % 3, torch.arange(4) % 2))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of this machine
    torch.export.save(program, folder / "program.pt2")
    inputs = [np.sin(np.arange(12)).reshape(4, 3).tolist(), [2, 0, -1, 2], [0, 2, 1, 2]]
    return {"inputs": inputs, "outputs": values_and_gradient(program.module(), *inputs)}


def write_samples(folder):
    folder.mkdir()
    segments, functions = example_segments(), public_functions()
    stored = {
        "segments": segments,
        "functions": functions,
        "bound method": segments["from_ids"].sum,
        "classes": [Segments, fastseg.InvalidArgumentError],
        "error": fastseg.InvalidArgumentError("a bad id"),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(stored, 4))
    records = {
        "segments": {name: describe_segments(each) for name, each in segments.items()},
        "signatures": {name: parameters_of(each) for name, each in functions.items()},
        "dtypes": {name: dtypes_from(each) for name, each in example_columns().items()},
        "program": write_program(folder),
    }
    for name, record in records.items():
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
