"""Runs onnx's node tests, and sorts them into passes, refusals, wrong answers and crashes."""

from __future__ import annotations

import argparse
import multiprocessing
import re
import signal
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

import onnx
from node_cases import CRASH, PASS, REFUSED, ROOT, TOLERANCES, VERDICTS, WRONG, Case, cases, verdict

SECONDS_PER_CASE = 120
TABLE = ROOT / "docs" / "onnx-operators.md"
Result = tuple[Case, str, str]


def _serve(pipe: Connection) -> None:
    while case := pipe.recv():
        signal.alarm(SECONDS_PER_CASE)
        pipe.send(verdict(case))


def run(selected: Sequence[Case], jobs: int) -> Iterator[Result]:
    """A worker that dies takes one case with it, and is replaced."""
    context, waiting = multiprocessing.get_context("fork"), deque(selected)
    busy = {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            pipe, theirs = context.Pipe()
            worker = context.Process(target=_serve, args=(theirs,), daemon=True)
            worker.start()
            theirs.close()
            pipe.send(waiting[0])
            busy[pipe] = worker, waiting.popleft()
        for pipe in wait(busy):
            worker, case = busy.pop(pipe)
            try:
                yield case, *pipe.recv()
            except EOFError:
                worker.join()
                yield case, CRASH, f"the process ended with status {worker.exitcode}"
                continue
            pipe.send(waiting[0] if waiting else None)
            if waiting:
                busy[pipe] = worker, waiting.popleft()


def summary(results: Sequence[Result]) -> str:
    counts = Counter(outcome for _, outcome, _ in results)
    listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in VERDICTS)
    return f"{len(results)} cases: {listed} ({counts[PASS] / len(results):.1%} pass)"


def reason(message: str) -> str:
    """A refusal, without the node that it names."""
    return " ".join(re.sub(r'^.*node ".*?\)[^:]*: ', "", message).split())


def support_table(results: Sequence[Result]) -> str:
    by_operator = defaultdict(list)
    for case, outcome, message in results:
        by_operator[case.operator].append(
            (outcome, reason(message) if outcome == REFUSED else outcome)
        )
    lines = [
        "# ONNX operators",
        "",
        f"`make conformance` writes this page from the node tests of onnx {onnx.__version__}.",
        "Every input is fed at run time. Strings, image decoding, `ai.onnx.ml`, training and cases",
        "tied to NumPy's random stream are left out. [Importing ONNX models](onnx.md) has the",
        "operators that no node test covers, and the limits. Tolerances are onnx's own, except in",
        f"{len(TOLERANCES)} cases whose expected values are less exact than the results.",
        "`tests/conformance/node_cases.py` doubles theirs.",
        "",
        summary(results) + ".",
        "",
        "| Operator | Cases passed | Why the rest are refused |",
        "|---|---|---|",
    ]
    for operator, rows in sorted(by_operator.items()):
        passed = sum(outcome == PASS for outcome, _ in rows)
        reasons = "; ".join(sorted({reason for outcome, reason in rows if outcome != PASS}))
        lines.append(f"| {operator} | {passed} of {len(rows)} | {reasons} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("-v", "--verbose", action="store_true", help="print whole messages")
    parser.add_argument("--table", action="store_true", help=f"write docs/{TABLE.name}")
    arguments = parser.parse_args()
    selected = [case for case in cases() if re.search(arguments.pattern, case.name)]
    if not selected or arguments.jobs < 1 or (arguments.table and arguments.pattern):
        parser.error("a run needs a case and a job, and --table needs all the cases")
    results = []
    for case, outcome, message in run(selected, arguments.jobs):
        results.append((case, outcome, message))
        if outcome != PASS:
            text = message if arguments.verbose else " ".join(message.split())[:200]
            print(f"{outcome:7} {case.name}: {text}", flush=True)
    print(summary(results))
    if arguments.table:
        TABLE.write_text(support_table(results))
    return any(outcome in (WRONG, CRASH) for _, outcome, _ in results)


if __name__ == "__main__":
    sys.exit(main())
