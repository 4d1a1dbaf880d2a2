"""A repair: a frozen host, and the two parts that a photo goes through on its way into it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.turns import nearest_turn
from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Findings, Host, Output
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.repairing.orienting.orienter import Averager, Orienter, unturned
from rcjax.repairing.restoring.restorer import RestoredHost, Restorer
from rcjax.repairing.scheduling import Wanted


@dataclasses.dataclass(frozen=True)
class Repair:
    """Either part may be absent.

    Attributes:
      host: the model that is repaired.
      orienter: turns a picture upright, or averages over its turns if it has no upright.
      restorer: picks a stack of lenses for a picture, or none, for the host to run with.
      sums: the pairs of a turn and a degradation that are reported together, as "rot90+blur".
      is_static: whether every picture takes the same steps, as some runtimes need. It is slower.
    """

    host: Host
    orienter: Orienter | Averager | None = None
    restorer: Restorer | None = None
    sums: tuple[tuple[str, str], ...] = ()
    is_static: bool = False

    def answer(self, variables: Any, pixels: Array, wanted: Wanted) -> Output:
        """The output for cropped pixels from 0 to 255, with the variables of `predictor`."""
        form = wanted is not None, self.is_static
        model = RestoredHost(self.host, variables["host"], variables["restorer"], *form)
        pictures = model.gated(pixels)  # Before a tilt is undone, which blurs a little.
        if orienter := variables["orienter"]:
            output, turn, angle, confidence = orienter(model, pictures, wanted)
        else:
            output, turn, angle, confidence = unturned(model.answer(pictures))
        change = jnp.array(self._places())[turn, pictures.stack]
        findings = Findings(change, nearest_turn(angle), angle=angle, confidence=confidence)
        return output._replace(findings=findings)

    def predictor(self, report: dict[str, Any]) -> Predictor:
        host, plain = self.host, predictor_of(self.host)

        def apply(variables: Any, pixels: Array, wanted: Wanted = None) -> Output:
            if pixels.shape[1:3] != (size := host.preprocessing.input_size):
                raise RcjaxError(f"A repaired model takes only {size} px input.")
            output = self.answer(variables, pixels, wanted)
            layers = host.layer_shapes if host.is_traceable else output.features
            return output._replace(features={name: output.features[name] for name in layers})

        def rebuilt(host: Host, is_static: bool) -> Predictor:
            return dataclasses.replace(self, host=host, is_static=is_static).predictor(report)

        parts = {"orienter": self.orienter, "restorer": self.restorer}
        return dataclasses.replace(
            plain,
            apply=apply,
            variables={"host": plain.variables, **parts},
            changes=self.changes,
            report=report,
            has_lenses=True,
            finds_angles=bool(self.orienter),
            rebuilt=rebuilt,
        )

    @property
    def changes(self) -> tuple[str, ...]:
        """The names of what it can find in a picture, starting with "none"."""
        return tuple(dict.fromkeys([*self.turns, *self.degradations, *map("+".join, self.sums)]))

    @property
    def turns(self) -> tuple[str, ...]:
        """The name of each choice of the orienter."""
        return "none", *(self.orienter.names if self.orienter else ())

    @property
    def degradations(self) -> tuple[str, ...]:
        """The name of each choice of the gate. A range of strengths has several."""
        return "none", *(stack.change for stack in (self.restorer.stacks if self.restorer else ()))

    @property
    def taps(self) -> set[str]:
        """The names of the host's taps that it uses."""
        names = {x for stack in (self.restorer.stacks if self.restorer else ()) for x in stack.taps}
        if isinstance(self.orienter, Orienter) and not self.orienter.guide.encoder.backbone:
            names |= {tap.name for tap in self.orienter.guide.encoder.taps}
        return names

    def _places(self) -> list[list[int]]:
        """For each choice of the orienter and of the gate, the place of their name in `changes`."""

        def name(turn: str, degradation: str) -> str:
            if (turn, degradation) in self.sums:
                return f"{turn}+{degradation}"
            return degradation if turn == "none" else turn

        return [[self.changes.index(name(x, y)) for y in self.degradations] for x in self.turns]
