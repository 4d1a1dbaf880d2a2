"""Work that depends on the picture, in ONNX: while loops, and updates of only some rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from rcjax.exporting.builder import BATCH, Builder, Value, tensor_type

Write = Callable[..., list[Any]]  # That of `jaxprs`.


def while_loop(
    write: Write,
    b: Builder,
    inputs: list[Value],
    wanted: Sequence[bool],
    *,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Value]:
    """Writes a Loop that carries only what is wanted and what that depends on."""
    of_cond, inputs = inputs[:cond_nconsts], inputs[cond_nconsts:]
    of_body, start = inputs[:body_nconsts], inputs[body_nconsts:]
    body = b.inner()
    names = {i: body.name("carried") for i, x in enumerate(start) if math.prod(x.shape)}
    before = [
        Value.of(names[i], x.shape, x.dtype) if i in names else x for i, x in enumerate(start)
    ]
    after = write(body, body_jaxpr, [*of_body, *before])

    def goes_on(builder: Builder, state: list[Value]) -> Any:
        return builder.emit(write(builder, cond_jaxpr, [*of_cond, *state])[0])

    ends, again = {i: body.emit(after[i]) for i in names}, goes_on(body, after)
    kept: list[int] = []
    needed = [i for i in names if wanted[i]]
    while needed != kept:
        used = body.needs([again, *(ends[i] for i in needed)])
        kept, needed = needed, [i for i in names if i in needed or names[i] in used]

    def described(name: str, x: Value) -> Any:
        shape = [None if n % BATCH == 0 else n for n in x.shape]
        return helper.make_tensor_value_info(name, tensor_type(x.dtype), shape)

    step, flag = Value.constant(0), Value.constant(True)
    graph = body.graph(
        [
            *(described(body.name("loop"), x) for x in (step, flag)),
            *(described(names[i], start[i]) for i in kept),
        ],
        [
            (described(body.name("again"), flag), again),
            *((described(body.name("next"), start[i]), ends[i]) for i in kept),
        ],
    )
    tensors = "", goes_on(b, start), *(b.emit(start[i]) for i in kept)
    results = dict(zip(kept, b.add_several("Loop", len(kept), *tensors, body=graph), strict=True))
    return [Value.of(results[i], x.shape, x.dtype) if i in kept else x for i, x in enumerate(start)]


def in_wanted_rows(
    write: Write, b: Builder, jaxpr: Any, inputs: list[Value], wanted: Sequence[bool]
) -> list[Value]:
    """Writes `update_rows`: the wanted rows become a batch of their own, and are put back."""
    *_, mask = inputs
    state = inputs[-1 - len(wanted) : -1]
    chosen = b.add("Reshape", b.add("NonZero", b.emit(mask)), np.array([-1]))

    def gathered(x: Value) -> Value:
        if x.shape[:1] != mask.shape or x.axes[0] is None:
            return x
        return x._replace(tensor=b.add("Gather", x.tensor, chosen, axis=x.axes[0]))

    def scattered(old: Value, new: Any) -> Value:
        places = b.add("Unsqueeze", chosen, axes=[1])
        return Value.of(b.add("ScatterND", b.emit(old), places, new), old.shape, old.dtype)

    with b.batch_of(chosen, *mask.shape):
        everywhere = mask._replace(tensor=np.array(True), lengths=(), axes=(None,))
        results = write(b, jaxpr, [*map(gathered, inputs[:-1]), everywhere], wanted)
        updates = [
            b.emit(x) if keep and math.prod(x.shape) else None
            for x, keep in zip(results, wanted, strict=True)
        ]
    return [x if new is None else scattered(x, new) for x, new in zip(state, updates, strict=True)]
