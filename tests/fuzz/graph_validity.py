"""Which operands give a node a result that can be relied on.

ONNX leaves some results open, such as that of a NaN in a maximum, and ONNX Runtime computes
something for many nodes that ONNX forbids.
"""

import numpy as np
from onnx import helper

MOVES = {
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Split", "Slice", "Pad"),
    *("Gather", "GatherElements", "GatherND", "Expand", "Tile", "Where", "Identity", "Trilu"),
    *("DepthToSpace", "SpaceToDepth", "Shape", "Neg", "Abs", "ConstantOfShape"),
}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"}
ROUNDINGS = {"Floor", "Ceil", "Round"}
COMPARISONS = {"Less", "LessOrEqual", "Greater", "Equal", "IsNaN", "IsInf"}
CHOICES = {"Max", "Min", "Relu", "Clip", "Sign", "ReduceMax", "ReduceMin", "MaxPool"}
EXACT = MOVES | ROUNDINGS | COMPARISONS | CHOICES | {"ArgMax", "ArgMin", "TopK", "Cast", "Mod"}
EXACT |= {"Unique", "NonZero"}
TAKE_NAN = MOVES | ARITHMETIC | ROUNDINGS | COMPARISONS | {"Exp", "Log"}
TAKE_EXTREMES = TAKE_NAN | EXACT - {"Mod"} | {"Tanh", "Sigmoid", "Erf", "Softmax", "BitShift"}
TAKE_EXTREMES |= {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"}


def is_float(array):
    return array.dtype.kind == "f"


def _has_valid_shapes(node, operands):
    """What ONNX Runtime does not check."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    first, *rest = shapes = [x.shape for x in operands]
    match node.op_type:
        case "Reshape" if 0 in first:  # We refuse to let a computed 0 copy a size.
            return all(new or not old for old, new in zip(first, operands[1], strict=False))
        case "Compress":
            return rest[0][0] <= first[0] and 0 not in first
        case "Gather" | "GatherElements" | "GatherND" if 0 in first:
            size = first[given.get("axis", 0)]
            return ((-size <= operands[1]) & (operands[1] < size)).all()
        case "Concat":
            return len({tuple(np.delete(shape, given["axis"])) for shape in shapes}) == 1
        case "Einsum":  # Only an ellipsis broadcasts.
            letters = given["equation"].decode().partition("->")[0].replace(",", "")
            return len({*zip(letters, sum(shapes, ()), strict=True)}) == len({*letters})
        case "BatchNormalization" | "GroupNormalization" | "InstanceNormalization":
            return all(shape == first[1:2] for shape in rest)
        case "RotaryEmbedding":
            return all(shape == (first[0], first[2], first[3] / 2) for shape in rest)
        case "Attention":
            keys, values, *masks = rest
            depth = first[2] / given["q_num_heads"]
            wanted = first[0], keys[1], depth * given["kv_num_heads"]
            return keys == values == wanted and all(x == (first[1], keys[1]) for x in masks)
        case "AveragePool" | "LpPool" | "MaxPool" if "pads" in given:
            padded = first[2:] + np.reshape(given["pads"], (2, -1)).sum(0)
            return (padded >= given["kernel_shape"]).all()
    return True


def is_defined(node, operands):
    op, numbers = node.op_type, [x for x in operands if x.dtype != bool]
    peak = np.max([np.abs(x.astype("float64")).max(initial=0) for x in numbers], initial=0)
    try:
        if not _has_valid_shapes(node, operands):
            return False
    except (IndexError, ValueError):  # Not even the ranks fit.
        return False
    if op == "Cast":
        goal, x = helper.tensor_dtype_to_np_dtype(node.attribute[0].i), operands[0]
        if is_float(x) and goal.kind in "iu":
            return peak < np.iinfo(goal).max / 2 and (goal.kind == "i" or (x >= 0).all())
        return True
    if op == "DFT" and operands[0].shape[1] > 33:  # ONNX Runtime's error grows with the length.
        return False
    if op == "LRN" and peak > 10:  # ONNX Runtime slides a sum, which keeps a large term's error.
        return False
    if op in ("Reshape", "Concat", "Compress"):
        return True
    if not all(x.size for x in operands) and op not in MOVES | ARITHMETIC | {"ReduceSum"}:
        if op == "MatMul" and all(x.ndim == 2 for x in operands):
            return True
        # ONNX Runtime may leave a result unwritten, or crash, unless just the batch is empty.
        first, *rest = operands
        is_simple = op in EXACT | TAKE_EXTREMES | {"Conv", "MatMul", "AveragePool", "LogSoftmax"}
        if not is_simple or op.startswith(("Arg", "Reduce", "TopK")) or first.ndim < 2:
            return False
        if not all(first.shape[1:]) or not all(x.size for x in rest):
            return False
    if op == "InstanceNormalization" and peak < 1e4:  # ONNX Runtime scales, and then centres.
        rows = operands[0].astype("float64").reshape(*operands[0].shape[:2], -1)
        if (rows.std(-1) < np.abs(rows.mean(-1)) / 30).any():
            return False
    if op in TAKE_NAN:
        return True
    limit = 200 if operands[0].dtype == "float16" else 1e4
    return np.isfinite(peak) if op in TAKE_EXTREMES else peak < limit
