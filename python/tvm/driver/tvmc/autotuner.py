"""A `TVMCModel` in, tuning records out: a search among the choices that the templates offer."""

from __future__ import annotations

import os
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tvm.driver.tvmc.compiler import Recipe
from tvm.driver.tvmc.errors import TVMCException, concerning, require_destination
from tvm.driver.tvmc.inputs import File, Inputs
from tvm.driver.tvmc.model import TVMCModel
from tvm.driver.tvmc.progress import Progress
from tvm.driver.tvmc.records import Answers, Record, Trial, read_records, write_records
from tvm.driver.tvmc.trials import Bench, Effort, Plan
from tvm.runtime.ndarray import as_numpy
from tvm.runtime.profiling import printable
from tvm.target.target import Target

MIN_SHARE = 0.002  # Of the model's time. A kernel with less is not worth compiling again.
REQUIRED_RATIO = 0.98  # A smaller gain may only be where a build's memory happens to lie.
FINAL_CARE = 3  # The last measurements take this many times as long as a trial's.
FINAL_ROUNDS = 3  # The time that is kept for them, in trials.


def _best(record: Record) -> Trial:
    gains = (each for each in record.trials if each.ratio and each.ratio < REQUIRED_RATIO)
    return min(gains, key=lambda each: each.ratio or 1, default=Trial({}, 1))


def _candidate(record: Record, offered: Mapping[str, list[str]]) -> Answers | None:
    """The best so far with one answer changed. Later ones are dropped: they depend on it."""
    best, tried, kept = (
        _best(record).answers,
        [each.answers for each in record.trials],
        dict[str, str](),
    )
    for question, answers in offered.items():
        for answer in answers:
            if (candidate := kept | {question: answer}) not in tried:
                return candidate
        if question in best:
            kept[question] = best[question]
    return None


def _picked(keys: Sequence[str], tasks: str) -> list[str]:
    """By numbers and ranges, such as "0,3-5,8-"."""
    if tasks in ("all", "list"):
        return list(keys)
    picked: list[str] = []
    for part in tasks.split(","):
        found = re.fullmatch(r"(\d+)|(\d*)-(\d*)", part.strip())
        if not found or int(found[1] or found[2] or 0) >= len(keys):
            raise TVMCException(f'no task "{part}" among the {len(keys)}; see --tasks list')
        last = found[1] or found[3] or len(keys)
        picked += keys[int(found[1] or found[2] or 0) : int(last) + 1]
    return list(dict.fromkeys(picked))


class _Search:
    def __init__(self, bench: Bench, records: Mapping[str, Record], deadline: float) -> None:
        self.bench, self.records, self.deadline = bench, records, deadline
        self.trials, self._round_seconds = 0, 0.0

    @property
    def has_time(self) -> bool:
        return time.monotonic() + (1 + FINAL_ROUNDS) * self._round_seconds < self.deadline

    @property
    def best(self) -> Plan:
        return {
            key: x.answers for key, record in self.records.items() if (x := _best(record)).answers
        }

    def next_plan(self, patience: int | None) -> Plan:
        def offered(key: str) -> Mapping[str, list[str]]:
            if (entry := (key, repr(self.best.get(key, {})))) not in self.bench.offers:
                self.bench.build(self.best)  # It comes from an earlier search.
            return self.bench.offers[entry]

        def is_hopeful(record: Record) -> bool:
            return (
                not patience
                or len(record.trials) < patience
                or _best(record) in record.trials[-patience:]
            )

        hopeful = {key: record for key, record in self.records.items() if is_hopeful(record)}
        return {
            key: x for key, record in hopeful.items() if (x := _candidate(record, offered(key)))
        }

    def attempt(self, plan: Plan) -> None:
        """If the results are wrong, halving the plan finds the kernels to blame."""
        start, outcome = time.monotonic(), self.bench.measure(plan)
        self._round_seconds = time.monotonic() - start
        if outcome or len(plan) == 1:
            self.trials += len(plan)
            for key, answers in plan.items():
                self.records[key].trials.append(
                    Trial(answers, outcome.kernels[key] if outcome else None)
                )
            return
        for half in (list(plan)[::2], list(plan)[1::2]):
            if self.has_time:
                self.attempt({key: plan[key] for key in half})

    def confirmed(self, others: Plan) -> tuple[Plan, float]:
        """The winners that win again, if with them the whole model wins in three turns of four.

        The best of many noisy trials flatters itself, so these measurements are new ones. `others`
        are earlier choices for the kernels that were not searched.
        """
        plan = {**others, **self.best}
        for is_last in (False, True):
            if not plan or not (outcome := self.bench.measure(plan, FINAL_CARE)):
                break
            winners = {key: plan[key] for key, x in outcome.kernels.items() if x < REQUIRED_RATIO}
            if is_last or winners == plan:
                if np.quantile(outcome.turns, 0.75) < 1:
                    return plan, statistics.median(outcome.turns)
                break
            plan = winners
        return {}, 1


def _line(number: int, bench: Bench, key: str, note: str = "") -> str:
    return printable(f"{number:3}  {bench.shares[key]:6.1%}  {bench.names[key]}{note}")


def tune_model(
    tvmc_model: TVMCModel,
    target: str | Target = "llvm",
    tuning_records: File | None = None,
    prior_records: File | None = None,
    *,
    time_budget: float = 120,
    trials: int = 10000,
    early_stopping: int | None = None,
    tasks: str = "all",
    inputs: Inputs = None,
    fill_mode: str | None = None,
    number: int = 3,
    repeat: int = 5,
    min_repeat_ms: float | None = None,
    **options: Any,
) -> File:
    """Search for about `time_budget` seconds, print the findings, and return the records' path.

    It goes on from `prior_records` and from what `tuning_records` holds already. With no path, the
    records last as long as the model, and `compile` uses them. `options` are those of `compile`
    that change the code.
    """
    TVMCModel.require(tvmc_model)
    deadline, recipe = time.monotonic() + time_budget, Recipe.of(target, **options)
    path = tvmc_model.own_records_path if tuning_records is None else tuning_records
    require_destination(path)
    records = read_records(prior_records) if prior_records else {}
    records |= read_records(path) if os.path.isfile(path) and os.path.getsize(path) else {}
    effort = Effort(number, repeat, 100 if min_repeat_ms is None else min_repeat_ms)
    with concerning(tvmc_model.source), Progress("Tuning") as progress:
        bench = Bench(tvmc_model, recipe, inputs, fill_mode, effort)
        keys = [
            key
            for key, share in bench.shares.items()
            if share and any(bench.offers[key, "{}"].values())
        ]
        picked = _picked(keys, tasks)
        if tasks != "list":
            shapes = " ".join(
                str(list(as_numpy(bench.inputs[name]).shape)) for name in sorted(bench.inputs)
            )
            for key in picked:
                if key not in records or records[key].shapes != shapes:
                    records[key] = Record(
                        bench.names[key], shapes, getattr(records.get(key), "chosen", {})
                    )
            worthy = (
                key for key in picked if bench.shares[key] >= MIN_SHARE or records[key].trials
            )
            search = _Search(bench, {key: records[key] for key in worthy}, deadline)
            while (
                search.has_time
                and search.trials < trials
                and (plan := search.next_plan(early_stopping))
            ):
                progress.detail = f"{search.trials} trials; {len(plan)} kernels have more to try"
                search.attempt(dict(list(plan.items())[: trials - search.trials]))
                write_records(path, records)
            progress.detail = "confirming the best"
            own = {key: records[key] for key in keys if key in records}
            chosen, ratio = search.confirmed({key: x.chosen for key, x in own.items() if x.chosen})
            for key, record in own.items():
                record.chosen = chosen.get(key, {})
            write_records(path, records)
    if tasks == "list":
        print("\n".join(_line(n, bench, key) for n, key in enumerate(keys)) or "No tasks.")
        return path
    for n, key in enumerate(keys):
        if key in chosen:
            print(_line(n, bench, key, ": " + ", ".join(map(" ".join, chosen[key].items()))))
    gain = f"takes {ratio:.1%} of the default's time" if chosen else "keeps its defaults"
    print(f"After {search.trials} new trials on {len(search.records)} kernels, the model {gain}.")
    return path
