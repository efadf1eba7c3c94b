"""Check random graphs and programs for as long as asked, and shrink those that fail."""

import argparse
import faulthandler
import gc
import itertools
import multiprocessing
import os
import secrets
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, closing

import attrs
import differential
import emulator

import tvm

PATIENCE = 120  # Seconds for one case.
MAX_SHRINKS = 150


@attrs.frozen
class Failure:
    """Two failures of one `kind` are taken for the same fault."""

    kind: str
    text: str


def failure_of(trial):
    try:
        trial.check()
    except Exception as error:
        return Failure(type(error).__name__, "".join(traceback.format_exception(error, limit=-4)))
    return None


def _serve(pipe, target):
    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(100_000)
    os.environ.setdefault("TVM_NUM_THREADS", "3")
    with ExitStack() as stack:
        if target == "cuda" and not tvm.cuda().exist:
            stack.enter_context(emulator.installed(order=emulator.ORDERS[-1]))
        for job in iter(pipe.recv, None):
            pipe.send(failure_of(differential.trial(job, target) if isinstance(job, int) else job))


class Worker:
    """Checks seeds and trials in another process, which is replaced if it crashes or hangs."""

    def __init__(self, target):
        self.target, self._process = target, None

    def check(self, job):
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self.target), daemon=True)
            with theirs:
                self._process.start()
        self._pipe.send(job)
        try:
            if self._pipe.poll(PATIENCE):
                return self._pipe.recv()
            failure = Failure("hang", f"no answer in {PATIENCE} seconds")
        except (EOFError, ConnectionError):
            self._process.join()
            failure = Failure("crash", f"the worker ended with status {self._process.exitcode}")
        self.close()
        return failure

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def shrink(trial, failure, check):
    """The smallest trial found that fails in the same way, and its failure."""
    candidates = trial.simpler()
    for _ in range(0 if failure.kind == "hang" else MAX_SHRINKS):
        if (candidate := next(candidates, None)) is None:
            break
        if (found := check(candidate)) and found.kind == failure.kind:
            trial, failure, candidates = candidate, found, candidate.simpler()
    return trial, failure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbits(40), help="the first one")
    parser.add_argument("--count", type=int, help="stop after this many cases")
    parser.add_argument("--seconds", type=float, help="stop after this long (60 without --count)")
    parser.add_argument("--target", default="llvm", help='"cuda" is emulated if there is no GPU')
    options = parser.parse_args(arguments)
    seconds = options.seconds or (float("inf") if options.count else 60)
    start, failed, done, in_a_row = time.monotonic(), [], 0, 0
    print(f"from seed {options.seed} on {options.target}", flush=True)
    with closing(Worker(options.target)) as worker:
        for seed in itertools.islice(itertools.count(options.seed), options.count):
            done, in_a_row = done + 1, in_a_row + 1
            if failure := worker.check(seed):
                failed.append(seed)
                in_a_row = 0
                print(f"\nseed {seed} fails: {failure.kind}", flush=True)
                trial = differential.trial(seed, options.target)
                trial, failure = shrink(trial, failure, worker.check)
                print(trial, failure.text, sep="\n", flush=True)
            if time.monotonic() - start > seconds:
                break
    took = time.monotonic() - start
    print(f"{done} cases in {took:.0f} s, the last {in_a_row} clean; failing seeds: {failed}")
    return int(bool(failed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Keep random kernels out of the user's cache.
        os.environ.setdefault("TVM_CACHE_DIR", cache)
        sys.exit(main())
