"""The thread pool. A process sizes it once, so most tests here start their own."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_models import expected_layer, instance, layer, output, rows

import tvm

PRELUDE = """
import os, sys, threading, time
import numpy as np, tvm

data = dict(np.load(sys.argv[1] + "/data.npz"))
lib = tvm.runtime.load_module(sys.argv[1] + "/layer.tar")

def check(times=1):
    module = lib["default"](tvm.cpu())
    for _ in range(times):
        module.run(x=data["x"])
        assert np.array_equal(module.get_output(0).numpy(), data["y"])

def threads():
    return len(os.listdir("/proc/self/task"))
"""


@pytest.fixture(scope="module")
def run_with_threads(tmp_path_factory, run_python):
    folder = tmp_path_factory.mktemp("threads")
    layer(4001, "llvm -num-cores=4").export_library(folder / "layer.tar")
    np.savez(folder / "data.npz", x=rows(4001), y=expected_layer(rows(4001)))
    return lambda count, script: run_python(
        PRELUDE + textwrap.dedent(script),
        folder,
        TVM_NUM_THREADS=str(count),
        PYTHONWARNINGS="ignore::DeprecationWarning",  # Python's own, about fork with threads.
    )


@pytest.mark.parametrize("count", [1, 2, 5])
def test_any_count_gives_the_same_result(run_with_threads, count):
    script = """
        before = threads()
        check(50)
        time.sleep(0.05)  # The workers go to sleep, and have to be woken.
        check(5)
        print(threads() - before)
    """
    assert int(run_with_threads(count, script)) == count - 1


def test_models_share_one_pool_across_python_threads(run_with_threads):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, [30] * 4))
    """
    run_with_threads(3, script)


def test_building_and_running_on_several_threads():
    def work(batch):
        module = instance(layer(batch))
        for seed in range(10):
            x = rows(batch, seed)
            assert_array_equal(output(module, x=x), expected_layer(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [7, 300, 2000, 2000]))


def test_a_child_forked_during_a_run_starts_its_own_workers(run_with_threads):
    script = """
        check()
        threading.Thread(target=check, args=[200]).start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                check(5)
                os._exit(threads())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_with_threads(3, script).split() == ["3"] * 3


def test_exit_while_a_daemon_thread_runs(run_with_threads):
    run_with_threads(
        3, "threading.Thread(target=check, args=[10**9], daemon=True).start(); check()"
    )


@pytest.mark.parametrize("setting", ["", "0"])
def test_the_default_follows_the_affinity_mask(run_python, setting):
    script = f"""
        import os, tvm
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(tvm.runtime.num_threads())
    """
    assert int(run_python(script, TVM_NUM_THREADS=setting)) == 1


@pytest.mark.parametrize("setting", ["two", "-1", "1.5", "100000"])
def test_a_bad_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("TVM_NUM_THREADS", setting)
    with pytest.raises(tvm.TVMError, match=f"TVM_NUM_THREADS is '{setting}'"):
        tvm.runtime.num_threads()
