"""The key under which each array of a repair is stored."""

from rcjax.repairing.cascade import Routing
from rcjax.repairing.judge import Judge
from rcjax.repairing.lens import Lens
from rcjax.repairing.repair import Parameters
from rcjax.repairing.ridge import Linear
from rcjax.repairing.router import Router

# mypy: disable-error-code="arg-type"


def _linear(key: str) -> Linear:
    return Linear(kernel=f"{key}/kernel", bias=f"{key}/bias")


ARRAY_KEYS = Parameters(
    lenses=Lens(
        pose="lenses/pose",
        basis="lenses/basis",
        correction=_linear("lenses/correction"),
        touch_up=_linear("lenses/touch_up"),
    ),
    routing=Routing(
        router=Router(
            mean="routing/router/mean",
            spread="routing/router/spread",
            position="routing/router/position",
            reduce=_linear("routing/router/reduce"),
            context=_linear("routing/router/context"),
            vote=_linear("routing/router/vote"),
        ),
        direction="routing/direction",
        judge=Judge(
            signs="routing/judge/signs",
            usual="routing/judge/usual",
            proposed="routing/judge/proposed",
            bias="routing/judge/bias",
        ),
        thresholds="routing/thresholds",
    ),
)
