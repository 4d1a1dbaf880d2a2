"""JAX functions, written as ONNX and run in ONNX Runtime at batches that they weren't traced at."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax
from onnx import helper

import rcjax
from rcjax.exporting.builder import BATCH, Builder, Value, tensor_type
from rcjax.exporting.jaxprs import write
from rcjax.models.layers import normalise_rows, softmax_of_rows
from tests.onnx_graphs import session

pytestmark = pytest.mark.every_jax
SHAPE, LAYOUT = (6, 6, 4), ("NHWC", "HWIO", "NHWC")


def normal(*shape):
    return np.float32(np.random.default_rng(sum(shape)).normal(size=shape))


def as_onnx(function):
    builder, shape = Builder("x"), (BATCH, *SHAPE)
    jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, np.float32))
    views = write(builder, jaxpr, [Value.of("x", shape, np.float32)])
    ends = [
        (helper.make_tensor_value_info(f"y{i}", tensor_type(v.dtype), None), builder.emit(v))
        for i, v in enumerate(views)
    ]
    start = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", *SHAPE])
    return helper.make_model(
        builder.graph([start], ends), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )


def assert_exports(function):
    opened, x = session(as_onnx(function)), normal(7, *SHAPE)
    wanted = jax.tree.leaves(jax.jit(function)(x))
    for count in (1, 7):
        for found, whole in zip(opened.run(None, {"x": x[:count]}), wanted, strict=True):
            assert found.shape == whole[:count].shape
            np.testing.assert_allclose(
                np.float32(found), np.float32(whole[:count]), rtol=1e-4, atol=1e-4
            )


def conv(x, kernel, stride=1, padding="SAME", **options):
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, dimension_numbers=LAYOUT, **options
    )


ACTIVATIONS = """relu relu6 gelu silu elu selu softplus mish hard_swish leaky_relu softmax
log_softmax standardize"""
FUNCTIONS = {
    "activations": lambda x: [getattr(jax.nn, name)(x) for name in ACTIVATIONS.split()],
    "arithmetic": lambda x: [
        *(
            jax.nn.gelu(x, approximate=False),
            x**3,
            abs(x) ** 0.3,
            x % 0.7,
            jnp.sign(x),
            jnp.round(x),
        ),
        *(
            jnp.ceil(x),
            jnp.sin(x),
            jnp.cos(x),
            jnp.arctan(x),
            lax.clamp(-0.5, x, 0.5),
            jnp.isfinite(x),
        ),
        jnp.where((x > 0) ^ (x <= 1) | (x != 2) & ~(x >= 1), x > 1, x < -1),
        lax.select_n(jnp.int32(abs(x) > 1) + (x > 0), x, -x, 2 * x),
        x.astype(int) // 2,
    ],
    "reductions": lambda x: [
        *(x.max((1, 3)), x.min(2), x.prod(3), x.var((1, 2)), x.argmax(3), x.argmin(1)),
        *((x > 1).any(2), (x > -1).all((1, 2)), x.cumsum(2), x[:, :1].sum(1)),
    ],
    "convolutions": lambda x: [
        conv(x, normal(3, 2, 4, 5), 2),
        conv(x, normal(3, 3, 1, 8), feature_group_count=4, rhs_dilation=(2, 1)),
        conv(x, normal(3, 3, 4, 1), padding=[(-1, 2), (0, 0)]),
        lax.conv_transpose(x, normal(3, 3, 4, 2), (2, 3), "SAME", transpose_kernel=False),
    ],
    "poolings": lambda x: [
        nn.max_pool(x, (3, 3), (2, 2), "SAME"),
        nn.avg_pool(x, (2, 3), (1, 2), "SAME", count_include_pad=False),
        nn.max_pool(x[..., :1], (1, 2), (1, 2)),
        nn.avg_pool(x, (1, 2), (1, 2), ((0, 0), (2, 3))),
    ],
    "products": lambda x: [
        x @ normal(4, 3),
        jnp.einsum("ih,bhwc->biwc", normal(2, 6), x),
        jnp.einsum("bhwc,bhvc->bhwv", x, x),
        jnp.einsum("bhwc,hcd->bdwh", x, normal(6, 4, 2)),
        jnp.einsum("bhwc,bhwc->b", x, x),
        jax.nn.dot_product_attention(x, x, x),
    ],
    "movement": lambda x: [
        *(jnp.rot90(x, axes=(1, 2)), jnp.roll(x, 2, 2), jnp.tile(x, (1, 2, 1, 1)), x[:, 1::2, -1]),
        jnp.pad(x, [(0, 0), (1, 2), (0, 0), (0, 1)], mode="reflect"),
        lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 2), (0, 0, 1), (0, 0, 0)]),
        jnp.concatenate([jnp.ones((len(x), 1, 6, 4)), x], axis=1),
        *jnp.split(jnp.stack(jnp.unstack(x, axis=3), axis=1), [1], axis=2),
        jnp.zeros((len(x), 3)),
        jax.image.resize(x, (len(x), 9, 4, 4), "bilinear"),
        jax.image.resize(x, (len(x), 12, 12, 4), "nearest"),
    ],
    "gathers": lambda x: [
        jnp.stack([x, -x, 2 * x])[x[:, 0, :3, 0].argmax(1), jnp.arange(len(x))],
        jnp.take_along_axis(x, x.argmax(axis=2, keepdims=True), axis=2),
        x[:, np.array([[0, 5], [2, 2]]), :3],
        jax.vmap(lambda y: lax.dynamic_slice(y, (y[:, 0, 0].argmax(), 1, 0), (2, 3, 4)))(x),
        jnp.asarray(normal(4, 2))[x.argmax(3)],
        rcjax.warp(x, rcjax.Affine.rotation(x[:, 0, 0, 0])),
    ],
    "loops": lambda x: lax.scan(
        lambda y, w: (jnp.tanh(y @ w), y.sum(1)), x, normal(3, 4, 4), reverse=True
    )[1].swapaxes(0, 1),
    "fused layers": lambda x: [
        jax.vmap(layer, axis)(jnp.moveaxis(x, 0, axis))
        for axis in (0, 2, 3)
        for layer in (softmax_of_rows, lambda y: normalise_rows(y, normal(4), 1 + normal(4), 0.1))
    ],
    "calls": lambda x: jax.checkpoint(lambda x: lax.cond(True, jnp.exp, jnp.sin, x))(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_same_in_onnx_runtime(name):
    assert_exports(FUNCTIONS[name])


@pytest.mark.parametrize("seed", range(6))
def test_any_chain_of_changes_of_layout_gives_the_same(seed):
    def chain(x):
        rng, seen = np.random.default_rng(seed), []
        for _ in range(14):
            axis = int(rng.integers(1, x.ndim))
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            match rng.integers(9):
                case 0:
                    x = x.transpose(0, *rng.permutation(x.ndim - 1) + 1)
                case 1 if x.ndim < 6:
                    x = jnp.broadcast_to(
                        jnp.expand_dims(x, axis),
                        (*before, int(rng.integers(1, 3)), *x.shape[axis:]),
                    )
                case 2 if x.ndim > 2:
                    x = x.sum(axis, keepdims=bool(rng.integers(2)))
                case 3 if after:
                    x = x.reshape(*before, -1, *after[1:])
                case 4:
                    x = x * normal(1, *[n if rng.integers(2) else 1 for n in x.shape[1:]])
                case 5:
                    x = jnp.concatenate([x, jnp.tanh(x).max(axis, keepdims=True)], axis)
                case 6:
                    x = jnp.flip(lax.slice_in_dim(x, 0, None, 2, axis), axis)
                case 7:
                    x = jnp.tensordot(x, normal(x.shape[axis], int(rng.integers(1, 4))), (axis, 0))
                case 8:
                    x = jnp.pad(x, [(0, int(i == axis)) for i in range(x.ndim)])
            seen.append(x)
        return seen

    assert_exports(chain)


def test_channels_stay_first_between_convolutions():
    def network(x):
        x = jax.nn.relu(conv(x, normal(3, 3, 4, 4)) + normal(1, 1, 1, 4))
        return conv(nn.max_pool(x, (2, 2)), normal(1, 1, 4, 2)).mean((1, 2))

    operators = [node.op_type for node in as_onnx(network).graph.node]
    assert operators[:6] == ["Transpose", "Conv", "Add", "Relu", "MaxPool", "Conv"]
    assert operators.count("Transpose") == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "JAX's sort"),
        (lambda x: x[1:], "mixes the pictures"),
        (lambda x: lax.map(jnp.sin, x), "loops"),
    ],
)
def test_what_cannot_be_written_is_named(function, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        as_onnx(function)
