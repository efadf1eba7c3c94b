"""The flags of TVM's `tvmc` that mean nothing here, each with the reason."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tvm.driver.tvmc.errors import TVMCException

REASONS = {
    "rpc-key|rpc-tracker|hostname|port": "there is no RPC; run tvmc on the machine itself",
    "dump-offloads": "nothing is offloaded to another compiler",
    "(workspace|constant)-pools.*": "a model plans its own memory",
    "(executor|runtime)-.+": "the executor and the runtime have no options",
    "config": "there are no configuration files",
    "target-(?!host$|llvm-|cuda-).+": "the targets are llvm and cuda",
    "tuner|enable-autoscheduler|include-simple-tasks|log-estimated-latency": (
        "there is one tuner, which measures the templates' own choices"
    ),
    "parallel|timeout": "trials run inside the whole model; limit them with --time-budget",
    "hardware-params|cache-line-bytes|vector-unit-bytes|warp-size|max-vthread-extent"
    "|max-(shared-memory|local-memory|threads)-per-block": "--target describes the machine",
}
# What programs pass without asking for anything.
DEFAULTS = {"port": 9090, "tuner": "xgb", "parallel": 4, "timeout": 10}


def reason_against(flag: str) -> str | None:
    return next((why for names, why in REASONS.items() if re.fullmatch(names, flag)), None)


def refuse_keywords(keywords: Mapping[str, Any]) -> None:
    """The same for the Python functions."""
    for name, value in keywords.items():
        if not (reason := reason_against(name.replace("_", "-"))):
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value and value != DEFAULTS.get(name):
            raise TVMCException(f"{name} is not supported: {reason}")
