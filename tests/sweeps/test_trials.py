import numpy as np
import pytest

from opverify.errors import InvalidCase, LimitExceeded, parse
from opverify.ops import CATALOGUE
from opverify.sweeps import Sweep, SweepSpec, build, generate, suite_size
from opverify.sweeps.recipes import RECIPES


def suite(**fields):
    spec = parse(SweepSpec, {"dtypes": "float32", **fields})
    return [generate(spec, number) for number in range(suite_size(spec))]


def calls(**fields):
    return [trial.call for trial in suite(**fields)]


def bits(call):
    tensors = [*call.inputs.items(), *call.grad_outputs.items()]
    return call.attrs, [(name, x.dtype, x.shape, x.tobytes()) for name, x in tensors]


def test_every_op_has_a_recipe():
    assert RECIPES.keys() == CATALOGUE.keys()


@pytest.mark.parametrize("op", CATALOGUE)
def test_a_suite_varies_every_attribute_and_input_and_replays_from_its_plans(op):
    spec = SweepSpec(op=op, dtypes=["bfloat16"])
    trials = suite(op=op, dtypes="bfloat16")
    for name in CATALOGUE[op].attrs.model_fields.keys() - {"quantization"}:
        assert len({getattr(trial.call.attrs, name) for trial in trials}) > 1, name
    for entry in CATALOGUE[op].inputs:
        given = {entry.name.format(k=0) in trial.call.inputs for trial in trials}
        assert given == {True, not entry.optional}, entry.name
    for trial in trials:
        assert bits(build(spec, trial.plan).call) == bits(trial.call)
        assert trial.call.first_input.dtype.name == "bfloat16"


def test_a_case_depends_on_the_seed_and_its_number_alone():
    spec = SweepSpec(op="conv")
    assert bits(generate(spec, 7).call) == bits(generate(spec.changed(max_cases=9), 7).call)
    assert bits(generate(spec, 7).call) != bits(generate(spec.changed(seed=1), 7).call)


def test_the_hard_kinds_are_there():
    xs = [call.inputs["x"] for call in calls(op="relu")]
    assert any(x.size == 0 for x in xs)
    assert any(x.shape[-1] == 1 for x in xs)
    assert any(x.shape[-1] > 1000 for x in xs)
    assert any(x.shape[-1] > 32 and x.shape[-1] % 32 for x in xs)
    for is_hard in (np.isnan, np.isinf, lambda x: x == 0, lambda x: np.isfinite(x) & (x > 1e38)):
        assert any(is_hard(x).any() for x in xs)
    masks = [call.inputs["mask"] for call in calls(op="attention") if "mask" in call.inputs]
    assert any(mask.dtype == bool and not mask.any(-1).all() for mask in masks)
    assert any(len(set(call.inputs.get("sequence_lengths", []))) > 1 for call in calls(op="rnn"))


def test_hard_kinds_can_be_turned_off():
    for call in calls(op="attention", non_finite=False, empty=False, gradients=False):
        assert all(x.size and np.isfinite(x).all() for x in call.inputs.values())
        assert not call.grad_outputs


def test_attributes_are_pinned_restricted_or_left_at_their_defaults():
    attrs = {"size": np.int64(3), "beta": {"one_of": [0.5, 1.0]}, "data_format": "ncdhw"}
    seen = [call.attrs for call in calls(op="lrn", attrs=attrs, default_attrs=["alpha"])]
    assert {(a.size, a.alpha, a.data_format) for a in seen} == {(3, 1e-4, "NCHW")}
    assert {a.beta for a in seen} == {0.5, 1.0}


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("softmax", {"axis": 2}),
        ("reduce", {"kind": "max", "axes": [0, -1]}),
        ("conv", {"strides": [2, 3], "padding": 1, "groups": 4}),
        ("max_pool", {"window": 4, "strides": None}),
        ("transpose", {"perm": [4, 0, 1, 2, 3]}),
        ("reshape", {"shape": [6, -1]}),
        ("cast", {"dtype": np.int8}),
        ("rnn", {"mode": "GRU", "num_layers": 3}),
    ],
)
def test_shapes_follow_pinned_attributes(op, attrs):
    spec = SweepSpec(op=op, attrs=attrs)
    assert all(trial.attrs.items() >= spec.attrs.items() for trial in suite(op=op, attrs=attrs))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("layer_norm", {"x": [None, 768]}),
        ("layer_norm", {"scale": [4, 6]}),
        ("softmax", {"x": [{"min": 40, "max": 50}, {"multiple_of": 16}, {"one_of": [3, 5]}]}),
        ("attention", {"q": [1, 8, None, 10], "k": [1, 2, None, 10]}),
        ("attention", {"mask": [1, 1, 5, 7]}),
        ("conv", {"x": [1, 8, 8, 8], "w": [4, 8, 5, 5]}),
        ("matmul", {"a": [4, 8, 16], "b": [1, 16, 8]}),
        ("matmul", {"b": [7]}),
        ("add", {"a": [3, 1], "b": [2, 1, 5]}),
        ("rope", {"x": [1, 2, None, 64]}),
        ("rnn", {"weight_hh_l0": [32, 8]}),
        ("group_norm", {"x": [2, 6, 6]}),
        ("exp", {"x": []}),
    ],
)
def test_shapes_are_pinned_or_restricted(op, shapes):
    sizes = SweepSpec(op=op, shapes=shapes).shapes
    given = [
        (x, sizes[name]) for c in calls(op=op, shapes=shapes) for name, x in c.inputs.items() if name in sizes
    ]
    assert given
    for x, wanted in given:
        assert all(size.allows(n) for size, n in zip(wanted, x.shape, strict=True))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize(("low", "high"), [(0.3, 7.7), (-3.3, None), (None, -1.1)])
def test_values_stay_in_their_range_after_rounding(dtype, low, high):
    inputs = [call.inputs["x"] for call in calls(op="abs", dtypes=dtype, values={"x": [low, high]})]
    values = np.concatenate([x.astype(np.float64).ravel() for x in inputs])
    assert (low or -np.inf) <= values.min() < values.max() <= (high or np.inf)


def test_optional_inputs_are_withheld_or_required():
    fields = {"op": "layer_norm", "optional_inputs": [], "required_inputs": ["offset"]}
    assert {tuple(call.inputs) for call in calls(**fields)} == {("x", "offset")}
    assert all(call.attrs.is_training for call in calls(op="batch_norm", optional_inputs=[]))
    for call in calls(op="rnn", optional_inputs=[], required_inputs=["bias_ih_l{k}"]):
        names = " ".join(call.inputs)
        assert names.count("bias") == names.count("weight_ih")


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"op": "softmx"}, "op", "did you mean 'softmax'"),
        ({"op": "tf.LRN"}, "op", "Sweep lrn"),
        ({"attrs": {"axes": 1}}, "attrs.axes", "did you mean 'axis'"),
        ({"attrs": {"axis": "last"}}, "attrs.axis", "integer"),
        ({"attrs": {"axis": {"one_of": []}}}, "attrs.axis.one_of", "1 to 256"),
        ({"attrs": {"axis": 3}, "shapes": {"x": [2, 2]}}, "attrs.axis", "rank 2"),
        ({"shapes": {"y": [2]}}, "shapes.y", "unknown input"),
        ({"shapes": {"x": [{"min": 3, "max": 7, "multiple_of": 8}]}}, "shapes.x.0", "no length"),
        ({"values": {"x": [2, 1]}}, "values.x", "above"),
        ({"values": {"x": [1.001, 1.002]}}, "values.x", "no bfloat16 value"),
        ({"dtypes": ["int8"]}, "inputs.x", "Accepted: float64"),
        ({"op": "reduce", "default_attrs": ["kind"]}, "attrs.kind", "no default"),
        ({"op": "rope", "shapes": {"x": [1, 1, 1, 3]}}, "shapes", "no length"),
        ({"op": "attention", "shapes": {"q": [1, 2]}}, "shapes.q", "needs 4"),
    ],
)
def test_a_spec_that_allows_no_case_is_refused_before_anything_runs(fields, field, words):
    with pytest.raises(InvalidCase, match=words) as refusal:
        Sweep(parse(SweepSpec, {"op": "softmax", **fields}))
    assert refusal.value.field == field


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "relu", "shapes": {"x": [2**20, 2**20]}},
        {"op": "add", "shapes": {"a": [2**16, 1], "b": [1, 2**16]}},
        {"op": "max_pool", "attrs": {"window": 2**31}},
        {"op": "conv", "attrs": {"dilations": 2**28}, "shapes": {"w": [1, 1, 3]}},
    ],
)
def test_a_huge_case_is_refused_before_it_is_drawn(fields):
    with pytest.raises(LimitExceeded):
        Sweep(SweepSpec(**fields))
