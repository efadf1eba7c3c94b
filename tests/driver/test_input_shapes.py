"""The syntax of --input-shapes."""

from argparse import ArgumentTypeError

import pytest

from tvm.driver.tvmc.shape_parser import parse_shape_string


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x:[1,3,224,224]", {"x": [1, 3, 224, 224]}),
        (" x : [ 1, 3,224 ,224 ] ", {"x": [1, 3, 224, 224]}),
        ("a:[1,2] b:[3]", {"a": [1, 2], "b": [3]}),
        ("a:[1 2],b=(3,);c:[4x5]", {"a": [1, 2], "b": [3], "c": [4, 5]}),
        ("'a:[1] b:[2]'", {"a": [1], "b": [2]}),
        ("\"a\":[1] 'b':[2]", {"a": [1], "b": [2]}),
        ('{"a": [1, 2], "b": [3]}', {"a": [1, 2], "b": [3]}),
        ("input:0:[1] onnx::Conv_0:[2]", {"input:0": [1], "onnx::Conv_0": [2]}),
        ("/gpu_0/data.1:[1] my image:[2]", {"/gpu_0/data.1": [1], "my image": [2]}),
        ("past[0]:[1] größe:[2]", {"past[0]": [1], "größe": [2]}),
        ("x:[-1,0,?,None,batch,3]", {"x": [None] * 5 + [3]}),
        ("a:1x3x?,in:0:2,4", {"a": [1, 3, None], "in:0": [2, 4]}),
        ("a=1, 3 b=-1x5", {"a": [1, 3], "b": [None, 5]}),
        ("x:[]", {"x": []}),
    ],
)
def test_accepted(text, shapes):
    assert parse_shape_string(text) == shapes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected shapes like"),
        ("[1,3]", "expected shapes like"),
        ("x:[1,3", r"got 'x:\[1,3'"),
        ("x:[1] y", "got 'y'"),
        ("x:[1.5]", '"1.5" is not a size'),
        ("x:[1,,3]", '"" is not a size'),
        ("x:[1] x:[2]", '"x" is given twice'),
    ],
)
def test_refused(text, message):
    with pytest.raises(ArgumentTypeError, match=message):
        parse_shape_string(text)
