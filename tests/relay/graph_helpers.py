"""Build, run and look inside small graphs."""

import numpy as np

import tvm
from tvm import relay
from tvm.relay.analysis import post_order


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def weight(*shape, seed=1):
    return relay.const(random(*shape, seed=seed))


def module(expr):
    return tvm.IRModule.from_expr(expr)


def active_device():
    return tvm.device(tvm.target.Target.resolve(None))


def instance(expr, opt_level=3, params=None):
    """For the active target."""
    with tvm.transform.PassContext(opt_level=opt_level):
        library = relay.build(module(expr), params=params)
    return library["default"](library.default_device)


def outputs(model, **inputs):
    model.run(**inputs)
    return [model.get_output(i).numpy() for i in range(model.get_num_outputs())]


def assert_close(results, expected):
    """Within 1e-4 of the largest element, with the same shapes and types."""
    for result, wanted in zip(results, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(result, wanted, 0, 1e-4 * scale, strict=True)


def assert_optimizing_keeps_values(expr):
    variables = relay.analysis.free_vars(expr)
    inputs = {var.name_hint: random(*var.shape, seed=i) for i, var in enumerate(variables)}
    assert_close(outputs(instance(expr, 3), **inputs), outputs(instance(expr, 0), **inputs))


def after(expr, *passes):
    """The body of `expr` after `passes`."""
    with tvm.transform.PassContext(opt_level=3):
        return tvm.transform.Sequential(passes)(module(expr))["main"].body


def calls(expr):
    return [node for node in post_order(expr) if isinstance(node, relay.Call)]


def names(expr):
    """The operators in order, with those of a called function in brackets."""
    return " ".join(call.name or f"[{names(call.op.body)}]" for call in calls(expr))
