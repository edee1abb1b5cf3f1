from opverify.cases import Case


def random_call(op, attrs, dtype, shapes, gradients=True):
    """Normal inputs of the given shapes."""
    inputs = {
        name: {"dtype": dtype, "shape": list(shape), "random": {"seed": seed}}
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return Case.of(op=op, attrs=attrs, inputs=inputs, gradients=gradients).call
