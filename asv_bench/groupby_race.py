"""fastseg beside polars and DuckDB, from raw keys to answers: `python -m asv_bench.groupby_race`.

The questions are those of duckdblabs/db-benchmark, and then some with other kinds of key. fastseg
reads the polars frame, and its time includes `from_keys` and `keys`. DuckDB has its own table.
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fastseg

from .devices import Cpu
from .inputs import Ids


class Answer(NamedTuple):
    """One column of a result, as each library spells it."""

    fastseg: Callable[[fastseg.Segments, Any], Any]
    polars: Callable[[Any], Any]
    sql: str


def each(method: str, *columns: str) -> list[Answer]:
    return [
        Answer(
            lambda groups, frame, column=column: getattr(groups, method)(frame[column]),
            lambda pl, column=column: getattr(pl.col(column), method)(),
            f"{method}({column})",
        )
        for column in columns
    ]


RANGE = Answer(
    lambda groups, frame: groups.max(frame["v1"]) - groups.min(frame["v2"]),
    lambda pl: pl.max("v1") - pl.min("v2"),
    "max(v1) - min(v2)",
)
STD = Answer(
    lambda groups, frame: groups.std(frame["v3"], ddof=1), lambda pl: pl.std("v3"), "stddev(v3)"
)
LARGEST_TWO = Answer(
    lambda groups, frame: groups.topk(frame["v3"], 2)[0],
    lambda pl: pl.col("v3").top_k(2),
    "max(v3, 2)",
)
CORRELATION = Answer(
    lambda groups, frame: groups.corr(frame["v1"], frame["v2"]) ** 2,
    lambda pl: pl.corr("v1", "v2") ** 2,
    "pow(corr(v1, v2), 2)",
)
COUNT = Answer(lambda groups, frame: groups.counts, lambda pl: pl.len(), "count(*)")

# A question's name ends in the columns of its keys.
QUESTIONS: dict[str, list[Answer]] = {
    "sum v1 by id1": each("sum", "v1"),
    "sum v1 by id1, id2": each("sum", "v1"),
    "sum v1, mean v3 by id3": each("sum", "v1") + each("mean", "v3"),
    "mean v1, v2, v3 by id4": each("mean", "v1", "v2", "v3"),
    "sum v1, v2, v3 by id6": each("sum", "v1", "v2", "v3"),
    "median, std v3 by id4, id5": [*each("median", "v3"), STD],
    "max v1 - min v2 by id3": [RANGE],
    "largest two v3 by id6": [LARGEST_TWO],
    "corr(v1, v2) squared by id2, id4": [CORRELATION],
    "sum v3, count by id1, id2, id3, id4, id5, id6": [*each("sum", "v3"), COUNT],
    "sum v1 by string1": each("sum", "v1"),
    "sum v1, mean v3 by string3": each("sum", "v1") + each("mean", "v3"),
    **{
        f"sum v3 by {key}": each("sum", "v3")
        for key in ("random_int64", "long", "categorical", "skewed", "float", "date", "sorted")
    },
}


def make_frame(rows: int, seed: int) -> Any:
    import polars as pl  # asv imports this module where only fastseg is installed

    rng = np.random.default_rng(seed)
    few, many = 100, max(rows // 100, 1)

    def draw(values: Any) -> Any:
        return pl.Series(values).gather(rng.integers(0, len(values), rows))

    def enum(count: int, digits: int) -> Any:
        names = [f"id{number:0{digits}}" for number in range(1, count + 1)]
        return draw(pl.Series(names, dtype=pl.Enum(names)))

    def integers(count: int) -> Any:
        return rng.integers(1, count + 1, rows, np.int32)

    hashes = rng.integers(-(2**63), 2**63, many)
    columns = {
        **{"id1": enum(few, 3), "id2": enum(few, 3), "id3": enum(many, 10)},
        **{"id4": integers(few), "id5": integers(few), "id6": integers(many)},
        **{"v1": integers(5), "v2": integers(15), "v3": (rng.random(rows) * 100).round(6)},
        "random_int64": draw(hashes),
        # The sum gives each row its own bytes, as reading a file does.
        "long": draw([f"https://example.org/catalogue/{each:x}" for each in hashes])
        + "/index.html",
        "skewed": hashes[Ids(rows, many, "skew").make(np, seed)],
        "float": draw(rng.standard_normal(many)),
        "date": draw(np.datetime64("2000-01-01") + np.arange(7305)),
        "sorted": np.sort(rng.choice(hashes, rows)),
    }
    return pl.DataFrame(columns).with_columns(
        string1=pl.col("id1").cast(pl.String),
        string3=pl.col("id3").cast(pl.String),
        categorical=pl.col("id3").cast(pl.String).cast(pl.Categorical),
    )


def load_table(frame: Any, columns: set[str]) -> Any:
    import duckdb
    import polars as pl

    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    database.register("given", frame.select(sorted(columns)).to_arrow())
    selected = []
    for name in sorted(columns):
        selected.append(f'"{name}"')
        if frame.schema[name] in (pl.Enum, pl.Categorical):
            values = f"SELECT DISTINCT {name} FROM given ORDER BY 1"
            database.execute(f"CREATE TYPE type_{name} AS ENUM ({values})")
            selected[-1] += f"::type_{name} AS {name}"
    database.execute(f"CREATE TABLE x AS SELECT {', '.join(selected)} FROM given")
    return database


def keys_of(question: str) -> list[str]:
    return question.partition(" by ")[2].split(", ")


def runners(question: str, frame: Any, database: Any) -> dict[str, Callable[[], Any]]:
    import polars as pl

    keys, answers = keys_of(question), QUESTIONS[question]
    quoted = ", ".join(f'"{key}"' for key in keys)
    selected = ", ".join(f"{answer.sql} AS a{n}" for n, answer in enumerate(answers))
    query = f"SELECT {quoted}, {selected} FROM x GROUP BY {quoted}"
    expressions = [answer.polars(pl).alias(f"a{n}") for n, answer in enumerate(answers)]

    def with_fastseg() -> list[Any]:
        groups = fastseg.Segments.from_keys(*(frame[key] for key in keys))
        return [*groups.keys, *(answer.fastseg(groups, frame) for answer in answers)]

    return {
        "fastseg": with_fastseg,
        "polars": lambda: frame.lazy().group_by(keys).agg(expressions).collect(),
        "DuckDB": lambda: database.execute(f"CREATE OR REPLACE TEMP TABLE answer AS {query}"),
    }


def check(question: str, ours: list[Any], theirs: Any) -> None:
    """Raise unless a peer's frame has fastseg's keys and answers."""
    import polars as pl

    keys = keys_of(question)
    theirs = theirs.with_columns(pl.col(pl.Categorical).cast(pl.String)).sort(keys)
    for number, (column, expected) in enumerate(zip(ours, theirs, strict=True)):
        if number < len(keys):
            assert (column == expected.to_numpy()).all(), f"{question}: {expected.name} differs"
            continue
        if expected.dtype == pl.List:
            expected = expected.list.sort(descending=True).list.to_array(column.shape[1])
        else:
            expected = expected.cast(pl.Float64)
        np.testing.assert_allclose(column, expected.to_numpy(), 1e-9, 1e-12, err_msg=question)


def race(question: str, frame: Any, database: Any, rounds: int) -> tuple[dict[str, float], float]:
    """Each library's median time, and fastseg's peak bytes beside the keys and answers."""
    calls = runners(question, frame, database)
    results = []
    peak = Cpu().peak_extra_bytes(lambda: results.extend(calls["fastseg"]()))
    check(question, results, calls["polars"]())
    check(question, results, calls["DuckDB"]().table("answer").pl())
    peak -= sum(column.nbytes for column in results)
    results.clear()
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)  # so that the last library's threads have stopped spinning
            times[name].append(Cpu().time(call, 1))
    return {name: statistics.median(found) for name, found in times.items()}, peak


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m asv_bench.groupby_race", description=__doc__)
    parser.add_argument("filter", nargs="*", help="regular expressions for the questions")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    questions = [question for question in QUESTIONS if re.search("|".join(args.filter), question)]
    frame = make_frame(args.rows, args.seed)
    database = load_table(frame, {"v1", "v2", "v3"}.union(*map(keys_of, questions)))
    print(
        "| Question | fastseg | polars | DuckDB | Ratio | Bytes per row |\n|---" + "|--:" * 5 + "|"
    )
    ratios = []
    for question in questions:
        seconds, peak = race(question, frame, database, args.rounds)
        ratios.append(min(seconds["polars"], seconds["DuckDB"]) / seconds["fastseg"])
        times = " | ".join(f"{each * 1e3:.0f} ms" for each in seconds.values())
        print(f"| {question} | {times} | {ratios[-1]:.1f} | {peak / args.rows:.0f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
