"""Check random graphs and programs for as long as asked, and shrink those that fail."""

import argparse
import faulthandler
import gc
import itertools
import multiprocessing
import os
import resource
import secrets
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import attrs
import differential
import emulator

import tvm

PATIENCE = 120  # Seconds for one case.
MAX_BYTES = 6 << 30  # A node that the generator would discard as too large must fail to allocate.
MAX_SHRINKS, MAX_SHRUNK = 150, 5
REPORT_EVERY = 1000


@attrs.frozen
class Failure:
    """Two failures of one `kind` are taken for the same fault."""

    kind: str
    text: str

    @property
    def summary(self):
        return " ".join(self.text[self.text.rfind(f"{self.kind}:") :].split())[:300]


@attrs.frozen
class Seed:
    """A trial that the worker has yet to make."""

    number: int
    target: str
    is_thorough: bool = False

    def trial(self):
        return differential.trial(self.number, self.target, self.is_thorough)

    def check(self):
        self.trial().check()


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
    if target != "cuda":  # Its driver reserves far more addresses.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    with ExitStack() as stack:
        if target == "cuda" and not tvm.cuda().exist:
            stack.enter_context(emulator.installed(order=emulator.ORDERS[-1]))
        for job in iter(pipe.recv, None):
            pipe.send(failure_of(job))
            gc.collect(1)


class Worker:
    """Checks trials in another process, which is replaced if it crashes or hangs."""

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
            failure = Failure("hang", f"hang: no answer in {PATIENCE} seconds")
        except (EOFError, ConnectionError):
            self._process.join()
            failure = Failure(
                "crash", f"crash: the worker ended with status {self._process.exitcode}"
            )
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
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--thorough", action="store_true", help="build each graph in every way")
    options = parser.parse_args(arguments)
    seconds = options.seconds or (float("inf") if options.count else 60)
    print(f"from seed {options.seed} on {options.target}", flush=True)
    start, failed, done, stopping = time.monotonic(), {}, [], threading.Event()
    numbers = itertools.islice(itertools.count(options.seed), options.count)

    def report():
        clean = sum(number > max((seed.number for seed in failed), default=-1) for number in done)
        took = time.monotonic() - start
        print(f"{len(done)} cases in {took:.0f} s, the last {clean} clean", flush=True)

    def search(worker):
        with closing(worker):
            for number in numbers:
                if failure := worker.check(seed := Seed(number, options.target, options.thorough)):
                    failed[seed] = failure
                    worker.close()  # Python 3.11 damages its heap if a call finds no memory.
                    print(f"seed {number} fails: {failure.summary}", flush=True)
                done.append(number)
                if len(done) % REPORT_EVERY == 0:
                    report()
                if stopping.is_set() or time.monotonic() - start > seconds:
                    break

    with ThreadPoolExecutor(options.jobs) as threads, ExitStack() as stack:
        stack.callback(stopping.set)  # For Ctrl-C, which reaches only this thread.
        list(threads.map(search, [Worker(options.target) for _ in range(options.jobs)]))
    with closing(Worker(options.target)) as worker:
        for seed, failure in itertools.islice(failed.items(), MAX_SHRUNK):
            trial, smallest = shrink(seed.trial(), failure, worker.check)
            print(f"\nseed {seed.number}, shrunk:", trial, smallest.text, sep="\n", flush=True)
    report()
    return int(bool(failed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Keep random kernels out of the user's cache.
        os.environ.setdefault("TVM_CACHE_DIR", cache)
        sys.exit(main())
