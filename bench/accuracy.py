"""Scores the judge on the corpus, beside the usual tolerances: `python -m bench.accuracy --help`.

The corpus is built on first use and cached. Tables go to standard output, and a JSON line for each result to
the cache. `bench.corpus.store.load_case` opens the case file that a line names.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from bench.corpus import build, store
from bench.corpus.causes import TRUE_CAUSES
from bench.corpus.draws import DTYPES
from bench.corpus.families import FAMILY, OPS
from opverify.judge import Entry, judge
from opverify.judge.options import Options
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import dtype_name

Row = dict[str, Any]
TOLERANCES = {
    "assert_close": "`torch.testing.assert_close`",
    "fixed": "atol = rtol = 1e-2 (1e-4 for float32)",
    "twice_baseline": "twice the eager baseline's error",
}
WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    "JAX_PLATFORMS": "cpu",
}


def _judged(sample: store.Sample, results: Sequence[store.Labelled], precision: Precision) -> list[Row]:
    """A judge that raises gives every result `error`, so that one such case does not end the run."""
    entries = {r.kernel: Entry(replace(r.result, precision=precision)) for r in results}
    start = time.perf_counter()
    try:
        reports = judge(store.to_call(sample.case), entries, Options(blind_spots=False)).results
        answers = [
            {"verdict": r.verdict, "summary": r.summary, "causes": [d.cause for d in r.diagnoses]}
            for r in map(reports.__getitem__, entries)
        ]
    except Exception as error:
        answers = [{"verdict": "error", "summary": repr(error), "causes": []} for _ in results]
    seconds = round(time.perf_counter() - start, 4)
    return [
        {key: value for key, value in vars(result).items() if key != "tensors"}
        | answer
        | {"case_seconds": seconds}
        for result, answer in zip(results, answers, strict=True)
    ]


def score(slot: build.Slot, folder: Path, device: str, patterns: Sequence[str]) -> list[Row]:
    path = build.cached(slot, folder, device)
    sample = store.load(path)
    results = [r for r in sample.results if any(fnmatch(r.kernel.partition("[")[0], p) for p in patterns)]
    about = {
        "file": str(path),
        "op": slot.op,
        "family": FAMILY[slot.op],
        "dtype": dtype_name(sample.case.dtype),
        "distribution": sample.distribution,
        "size": sample.size,
        "shape": list(sample.case.first.shape),
    }
    undeclared = _judged(sample, results, Precision()) if results else []
    declaring = [result for result in results if result.may_declare]
    if sample.case.is_half and declaring:
        declared = _judged(sample, declaring, Precision(compute="float32"))
    else:
        # float32 is already the default for these tensors.
        declared = [row for row in undeclared if row["may_declare"]]
    return [
        about | {"declared": flag} | row
        for flag, rows in ((False, undeclared), (True, declared))
        for row in rows
    ]


def _share(rows: Iterable[Row], test: Callable[[Row], bool]) -> str:
    hits = [test(row) for row in rows]
    return f"{sum(hits) / len(hits):.2%} ({sum(hits)}/{len(hits)})" if hits else "–"


def _select(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def _rates(rows: Sequence[Row], declared: bool, tolerance: str | None = None) -> list[str]:
    def verdict(row: Row) -> str:
        return ("pass" if row["tolerances"][tolerance] else "fail") if tolerance else row["verdict"]

    right, faulty = (_select(rows, label=label, declared=declared) for label in ("right", "faulty"))
    return [
        _share(right, lambda row: verdict(row) in ("fail", "error")),
        _share(right, lambda row: verdict(row) == "inconclusive"),
        _share(faulty, lambda row: verdict(row) != "fail"),
    ]


def _cause(row: Row) -> str | None:
    return next((cause for cause in row["causes"][:1] if cause != "unknown"), None)


def _naming(row: Row) -> str:
    """A report lists several causes only where they give the same values on the case's inputs."""
    true = TRUE_CAUSES.get(row["fault"], set())
    if not _cause(row):
        return "none"
    return "right" if _cause(row) in true else "tied" if true & set(row["causes"]) else "wrong"


def _table(title: str, header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    cells = [header, ["---"] * len(header), *lines]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in cells)


def report(rows: Sequence[Row]) -> str:
    columns = ["Right failed", "Right inconclusive", "Faulty not failed"]
    overall = [
        ["opverify", *_rates(rows, False)],
        ["opverify, `compute: float32` declared", *_rates(rows, True)],
        *([title, *_rates(rows, False, rule)] for rule, title in TOLERANCES.items()),
    ]
    tables = [_table("Accuracy", ["Rule", *columns], overall)]
    for key in ("family", "dtype", "distribution"):
        groups = {value: _select(rows, **{key: value}) for value in sorted({row[key] for row in rows})}
        lines = [[value, *_rates(group, False), *_rates(group, True)] for value, group in groups.items()]
        tables.append(_table(f"By {key}", [key, *columns, *(f"{c}, declared" for c in columns)], lines))
        header = [key, *(f"{c}: {title}" for title in TOLERANCES.values() for c in columns[::2])]
        lines = [
            [v, *(c for rule in TOLERANCES for c in _rates(g, False, rule)[::2])] for v, g in groups.items()
        ]
        tables.append(_table(f"Tolerances by {key}", header, lines))
    faulty = {flag: _select(rows, label="faulty", declared=flag) for flag in (False, True)}
    kinds = ("right", "tied", "wrong", "none")
    lines = [
        [
            "declared" if flag else "undeclared",
            *(_share(group, lambda r, k=k: _naming(r) == k) for k in kinds),
        ]
        for flag, group in faulty.items()
    ]
    tables.append(
        _table(
            "Diagnosis",
            ["Faulty results", "Right cause first", "Right cause tied", "Wrong cause", "No cause"],
            lines,
        )
    )
    unmapped = Counter((row["fault"], _cause(row)) for row in faulty[False] if _naming(row) == "wrong")
    lines = [[*pair, count] for pair, count in sorted(unmapped.items())]
    tables.append(_table("Causes counted as wrong", ["Fault", "Named cause", "Results"], lines))
    unscored, errors = (
        len(_select(rows, declared=False, **w)) for w in ({"label": "unscored"}, {"verdict": "error"})
    )
    return "\n".join(
        [*tables, f"{unscored} results are neither right nor faulty. The judge raised on {errors}."]
    )


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="another seed gives fresh shapes and values")
    names = sorted({*OPS, *FAMILY.values()})
    parser.add_argument(
        "--ops", nargs="+", choices=names, default=names, metavar="OP", help="ops or families"
    )
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--kernels", nargs="+", default=["*"], metavar="NAME", help="names or shell patterns")
    parser.add_argument(
        "--sample", type=float, default=1.0, metavar="FRACTION", help="the share of cases to use"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes, each with one thread")
    parser.add_argument("--device", default="cpu", help="where PyTorch's own kernels run")
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    chosen = [
        slot
        for slot in build.slots(args.seed)
        if {slot.op, FAMILY[slot.op]} & set(args.ops)
        and slot.dtype in args.dtypes
        and random.Random(repr(slot)).random() < args.sample
    ]
    folder = build.folder(args.seed, args.device)
    output = store.CACHE / f"accuracy-seed{args.seed}-{args.device}.jsonl"
    store.CACHE.mkdir(exist_ok=True)
    # Libraries read these as they load, so even one job runs in a fresh process.
    os.environ.update(WORKER_ENVIRONMENT)
    rows: list[Row] = []
    with (
        ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool,
        output.open("w") as lines,
    ):
        for scored in pool.map(
            partial(score, folder=folder, device=args.device, patterns=args.kernels), chosen
        ):
            rows += scored
            lines.writelines(json.dumps(row) + "\n" for row in scored)
            lines.flush()
    print(report(rows))
    print(f"Each result is in {output}", file=sys.stderr)


if __name__ == "__main__":
    main()
