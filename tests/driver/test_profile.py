"""Profiles: their figures, the table, and the page in a real browser."""

import html
import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from driver_models import INPUTS, chain, normal, residual

import tvm
from tvm import relay
from tvm.contrib.debugger import debug_executor
from tvm.runtime.executable import Step
from tvm.runtime.limits import Limits
from tvm.runtime.profiling import Row

ODD_NAME = '</script><img src=x onerror="document.title=1">$graph\x1b[2J'
PROBE = """<script>
  const all = selector => [...document.querySelectorAll(selector)];
  const click = target => target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const column = n => all("tbody tr").map(row => row.cells[n].textContent);
  const frame = document.querySelector("#roofline").getBoundingClientRect();
  const found = { names: column(8), edges: all(".edge").length, images: all("img").length };
  found.dots = all("circle").map(dot => dot.getBoundingClientRect())
    .filter(box => box.width > 0 && box.left > frame.left && box.bottom < frame.bottom).length;
  click(document.querySelector('circle[data-kernel="1"]'));
  found.selected = all(".selected").map(each => each.localName + each.dataset.kernel);
  click(all("th")[1]);
  found.times = column(1).map(Number);
  found.fetched = performance.getEntriesByType("resource").length;
  document.title = JSON.stringify(found);
</script>"""


def built(model):
    return relay.build(relay.frontend.from_onnx(model)[0])


def test_work_follows_the_sizes_of_the_inputs():
    layer = {"w": (8, 4, 3, 3)}, [("y", "Conv", ["x", "w"], {"strides": [2, 2]})]
    module = built(chain(("n", 4, "h", 9), *layer))["default"](tvm.cpu())
    for n, height, rows in ((1, 9, 4), (3, 12, 5)):
        calls = module.profile(repeat=1, x=normal(n, 4, height, 9)).calls
        assert sum(step.flops for step, _ in calls) == 2 * n * rows * 4 * 8 * 4 * 3 * 3
        assert all(step.bytes for step, _ in calls)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
def test_a_package_of_version_4_knows_its_work():
    """It was compiled from `affine("n")`, and is never written again."""
    lib = tvm.runtime.load_module(Path(__file__).with_name("steps-version-4.tar"))
    calls = lib["default"](tvm.cpu()).profile(repeat=1, **INPUTS).calls
    assert [name for step, _ in calls for name in step.nodes] == ["project", "shift"]
    assert sum(step.flops for step, _ in calls) == 2 * 2 * 4 * 3


@pytest.mark.parametrize(
    ("flops", "traffic", "figures"),
    [(400, 10, ["40%", "compute"]), (100, 50, ["50%", "memory"]), (0, 0, ["-", "-"])],
)
def test_share_of_the_limit(flops, traffic, figures):
    row = Row(Step("here", "kernel", flops, traffic), 2.0, 2, Limits(1000, 100, 1))
    assert row.figures(total=8)[-2:] == figures


def test_the_table_and_the_page(tmp_path, capsys):
    lib = built(residual(name=ODD_NAME))
    module = debug_executor.create(lib.get_graph_json(), lib, tvm.cpu(), str(tmp_path))
    module.run(x=normal(1, 16, 12, 12))
    shown = ODD_NAME.replace("\x1b", "\\x1b")
    assert f"{shown}, join (tvmgen_" in (table := capsys.readouterr().out)
    assert (tmp_path / "profile.txt").read_text() == table

    page = tmp_path / "profile.html"
    page.write_text(page.read_text() + PROBE)
    browser = shutil.which("chromium")
    assert browser, "this test needs chromium"
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{x}" for x in flags.split()), f"--user-data-dir={tmp_path}/browser"]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    found = json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout)[1]))
    times = found.pop("times")
    assert times == sorted(times, reverse=True)
    assert found == {
        "names": ["first, bend", f"{shown}, join", "pool"],
        "edges": 3,
        "images": 0,
        "dots": 3,
        "selected": ["circle1", "tr1", "g1"],
        "fetched": 0,
    }
