"""Threads, forks, signals and shortages, as a process that lives long meets them."""

import contextlib
import errno
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_models import expected_layer, instance, layer, output, rows

import tvm
from tvm.runtime.vm import VirtualMachine

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np, tvm
from tvm import relay
from runtime_models import *

def check(batch):
    x = rows(batch)
    assert np.array_equal(output(instance(layer(batch)), x=x), expected_layer(x))

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def message(call):
    try:
        call()
    except (Exception, KeyboardInterrupt) as error:
        print(type(error).__name__, error)
"""


@pytest.fixture
def script(run_python, tmp_path):
    """Runs an indented script in a new process, with an empty kernel cache."""
    return lambda body, *args: run_python(
        f"{PRELUDE}\nif True:{body}",
        *args,
        PYTHONPATH=str(Path(__file__).parent),
        PYTHONWARNINGS="ignore::DeprecationWarning",  # Python's own, about fork with threads.
        TVM_CACHE_DIR=str(tmp_path / "cache"),
        TVM_NUM_THREADS="2",
    )


def test_threads_that_share_an_instance_take_turns_in_call():
    module = instance(layer())

    def work(count):
        for seed in range(30):
            assert_array_equal(module.call(x := rows(count, seed))[0], expected_layer(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 50, 700, 3000]))


def test_a_run_during_another_thread_s_is_refused():
    module, inside, go_on = instance(layer()), threading.Event(), threading.Event()

    class Slow:
        def __array__(self, *args, **kwargs):
            inside.set()
            go_on.wait()
            return rows(3)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(module.run, x=Slow())
        inside.wait()
        try:
            with pytest.raises(tvm.TVMError, match="another thread is using this instance"):
                module.run(x=rows(5))
        finally:
            go_on.set()
        first.result()
    assert_array_equal(module.get_output(0).numpy(), expected_layer(rows(3)))


def test_a_child_refuses_only_the_instances_that_were_in_use(script):
    printed = script("""
        idle, busy, vm = instance(layer()), instance(layer()), tvm.runtime.vm.VirtualMachine
        vm, inside = vm(layer(), tvm.cpu()), threading.Barrier(3)

        class Stuck:
            def __array__(self, *args, **kwargs):
                inside.wait()
                threading.Event().wait()

        for call in (busy.call, vm.run):
            threading.Thread(target=call, args=[Stuck()], daemon=True).start()
        inside.wait()

        def work():
            assert np.array_equal(output(idle, x=rows(900)), expected_layer(rows(900)))
            for call in (busy.call, vm.run, lambda x: busy.run(x=x)):
                message(lambda: call(rows(1)))

        in_child(work)
    """)
    assert printed.count("TVMError another thread was using this instance at the fork") == 3


def test_a_child_forked_during_a_compile_can_compile(script):
    script("""
        check(1)
        done = threading.Event()

        def compile_more():
            for batch in range(100, 10**6):
                check(batch)
                if done.is_set():
                    return

        (thread := threading.Thread(target=compile_more)).start()
        try:
            for batch in range(2, 10):
                time.sleep(0.01 * batch)
                in_child(lambda: check(batch))
        finally:
            done.set()
            thread.join()
    """)


def interrupted_after(events, call):
    """Raise as Ctrl-C would, at one start of a function or return from C. Whether that came."""
    count = itertools.count()

    def watch(frame, event, _):
        is_ours = "/tvm/" in frame.f_code.co_filename
        if is_ours and event in ("call", "c_return") and next(count) == events:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("way", ["run", "call", "vm"])
def test_ctrl_c_anywhere_in_a_call_leaves_the_instance_usable(way):
    small, large, other = rows(2), rows(1100), rows(1100, seed=1)
    for events in itertools.count():
        module, vm = instance(layer()), VirtualMachine(layer(), tvm.cpu())
        call = {
            "run": lambda x, m=module: output(m, x=x),
            "call": lambda x, m=module: m.call(x)[0],
            "vm": lambda x, m=vm: m.run(x).numpy(),
        }[way]
        call(small)
        if not interrupted_after(events, partial(call, large)):
            break
        for x in (other, small):
            assert_array_equal(call(x), expected_layer(x))
    assert events > 10


def test_ctrl_c_during_a_compile_leaves_the_compiler_usable(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_CACHE_DIR", str(tmp_path))
    layer()
    threads, interruptions = threading.active_count(), 0
    for number in range(10):
        build = partial(layer.__wrapped__, 31 + number)
        interruptions += interrupted_after(4**number, build)
        x = rows(31 + number)
        assert_array_equal(output(instance(build()), x=x), expected_layer(x))
    assert interruptions > 5
    assert threading.active_count() == threads
    assert not list(tmp_path.rglob("*.partial"))


def test_a_failed_allocation_leaves_the_instance_usable(script):
    printed = script("""
        x = relay.var("x", shape=(relay.Any(), 1))
        square = x * relay.transpose(x)
        results = [square, relay.sum(relay.sort(square), axis=0)]  # An output; an intermediate.
        modules = [instance(relay.build(relay.Function([x], y), "llvm")) for y in results]
        small = np.ones((300, 1), "float32")
        before = [output(module, x=small) for module in modules]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20), -1))
        for module, expected in zip(modules, before):
            for count in (10**5, 10**9):
                message(lambda: module.run(x=np.broadcast_to(np.float32(1), (count, 1))))
                assert np.array_equal(output(module, x=small), expected)
    """)
    assert printed.count("a size that fits in memory") == 2
    assert printed.count("MemoryError cannot allocate 4000000000 bytes") == 2


def shifted(x, offset):
    """A copy whose address is `offset` past a multiple of 64."""
    block = tvm.nd.empty(x.nbytes + offset, "uint8")
    copy = np.from_dlpack(block)[offset:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize(("arrange", "can_be_shared"), [
    pytest.param(lambda x: np.repeat(x, 2, 1)[:, ::2], False, id="strided"),
    pytest.param(lambda x: x[::-1], False, id="reversed"),
    pytest.param(np.asfortranarray, False, id="column-major"),
    pytest.param(lambda x: np.broadcast_to(x[0], x.shape), False, id="broadcast"),
    pytest.param(lambda x: x.astype(">f4"), False, id="big-endian"),
    pytest.param(lambda x: shifted(x, 1), False, id="misaligned-element"),
    pytest.param(lambda x: shifted(x, 4), True, id="misaligned-vector"),
    pytest.param(lambda x: np.frombuffer(x.tobytes(), "f").reshape(x.shape), True, id="read-only"),
])  # fmt: skip
def test_an_input_in_any_arrangement(arrange, can_be_shared):
    x, module = arrange(rows(37)), instance(layer())
    assert_array_equal(output(module, x=x), expected := expected_layer(x))
    assert_array_equal(module.call(x)[0], expected)
    assert_array_equal(VirtualMachine(layer(), tvm.cpu()).run(x).numpy(), expected)
    with contextlib.nullcontext() if can_be_shared else pytest.raises(tvm.error.ShapeError):
        module.set_input_zero_copy("x", x)
        assert_array_equal(output(module), expected)


def test_processes_fill_one_cache_at_once(script, tmp_path):
    script("""
        from tvm.target import cache
        import multiprocessing

        def work():
            check(5)
            cache.SHARDS, cache.MAX_BYTES = 1, 1 << 20  # Each trims what the others write.
            for key in list("abcdefghijklmnop") * 8:
                assert cache.fetch(key, lambda: key.encode() * 10**5) == key.encode() * 10**5

        relay.build  # Imported once, before the forks.
        processes = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
        [each.start() for each in processes]
        assert [each.join() or each.exitcode for each in processes] == [0] * 3
    """)
    assert list(tmp_path.rglob("*.o"))
    assert not list(tmp_path.rglob("*.partial"))


def test_a_read_only_cache_is_read(tmp_path, monkeypatch):
    """Permissions do not bind root, so the calls fail as they do on a read-only file system."""
    monkeypatch.setenv("TVM_CACHE_DIR", str(tmp_path))
    layer.__wrapped__(11)

    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    for name in ("os.utime", "os.mkdir", "tvm.target.cache.replacing"):
        monkeypatch.setattr(name, refuse)
    assert_array_equal(
        output(instance(layer.__wrapped__(12)), x=rows(12)), expected_layer(rows(12))
    )
    monkeypatch.setattr("tvm.target.llvm.objects._emit", refuse)
    assert_array_equal(
        output(instance(layer.__wrapped__(11)), x=rows(11)), expected_layer(rows(11))
    )


def test_a_full_disk_keeps_the_old_files_and_does_not_stop_a_build(script, tmp_path):
    names = ["m.tar", "m.so", "m.params"]
    for name in names:
        (tmp_path / name).write_text("old")
    printed = script(
        """
        sys.dont_write_bytecode = True
        os.chdir(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, -1))  # Writes stop short, and then fail.
        check(3)
        message(lambda: layer(3).export_library("m.tar"))
        message(lambda: layer(3).export_library("m.so"))
        message(lambda: tvm.runtime.save_param_dict_to_file({"w": WEIGHT}, "m.params"))
        """,
        tmp_path,
    )
    assert printed.splitlines() == [f"OSError [Errno 27] File too large: '{n}'" for n in names]
    files = {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == dict.fromkeys(names, "old")
