"""A finished repair, and the model that it makes of its host."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.turns import TURNS
from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Findings, Host, Output, answer, can_trace, layer_shapes, output_of
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.repairing.lenses.lensing import Lensing, lensed
from rcjax.repairing.scheduling import Wanted, where_wanted
from rcjax.repairing.turning.turning import Turning, averaged, turned_back


class Repair(NamedTuple):
    """First the pixels may be turned back. A picture that wasn't turned may then get a lens.

    Attributes:
      host: the model that is repaired.
      turning: how turns are found and undone, if that is done in the pixels.
      averages: or else the number of turns that the host is averaged over, or 0.
      lensing: the lenses, if there are any.
      lensed: the change that each lens undoes.
      report: how it did on the photos that were held out.
      times: its time on those as a multiple of the host's, by change. They hold only for the
        machine that fitted it, and aren't stored.
    """

    host: Host
    turning: Turning | None = None
    averages: int = 0
    lensing: Lensing | None = None
    lensed: tuple[str, ...] = ()
    report: Mapping[str, Any] = {}
    times: Mapping[str, float] = {}

    @property
    def changes(self) -> tuple[str, ...]:
        return "none", *(self.turning.plan.turns.names if self.turning else ()), *self.lensed

    def predictor(self) -> Predictor:
        plain = predictor_of(self.host)
        has_turns = bool(set(TURNS[1:]) & {*self.lensed, *self.report.get("changes", ())})
        return dataclasses.replace(
            plain,
            apply=self._apply,
            variables={"host": plain.variables, "turning": self.turning, "lensing": self.lensing},
            changes=self.changes,
            report=dict(self.report),
            host=None,
            _packs=bool(self.lensing),
            _times=self.times,
            _finds_angles=has_turns or bool(self.turning or self.averages),
        )

    def _apply(self, variables: Any, pixels: Array, wanted: Wanted = None) -> Output:
        if pixels.shape[1] != (crop := self.host.preprocessing.crop):
            raise RcjaxError(f"A repaired model takes only {crop} px input.")
        output = self._upright(variables, pixels, wanted)
        if variables["lensing"]:
            output = self._through_lenses(variables, output, wanted)
        names = layer_shapes(self.host) if can_trace(self.host) else output.features
        return output._replace(features={name: output.features[name] for name in names})

    def _upright(self, variables: Any, pixels: Array, wanted: Wanted) -> Output:
        host, own = self.host, variables["host"]
        if variables["turning"]:
            return turned_back(host, own, variables["turning"], pixels, wanted)
        run = functools.partial(answer, host, own)
        if self.averages:
            run = functools.partial(averaged, host, own, self.averages)
        nothing = jnp.zeros(len(pixels), int)
        output = where_wanted(run, pixels, wanted if can_trace(host) else None)
        return output._replace(findings=Findings(nothing, nothing, nothing, angle=nothing))

    def _through_lenses(self, variables: Any, before: Output, wanted: Wanted) -> Output:
        lensing, layers = variables["lensing"], list(layer_shapes(self.host))
        later = {n: before.features[n] for n in layers[layers.index(lensing.site.first.name) :]}
        reading = lensing.site.reading(output_of(self.host, before.features))
        earlier: Any = before.findings
        after = lensed(lensing, variables["host"], reading, later, earlier.change == 0, wanted)

        lens: Any = after.findings.change
        tries = earlier.tries + after.findings.tries
        turns = jnp.concatenate([jnp.zeros(1, int), (4 - lensing.lenses.pose % 4) % 4])
        angles = jnp.array([90 * TURNS.index(n) if n in TURNS else 0 for n in ("", *self.lensed)])
        first = len(self.changes) - len(self.lensed) - 1
        found = Findings(first + lens, tries, turns[lens], angle=angles[lens])
        logits, embedding, found = jax.tree.map(
            functools.partial(jax.vmap(jnp.where), lens > 0),
            (after.logits, after.embedding, found),
            (before.logits, before.embedding, earlier._replace(tries=tries)),
        )
        return Output(logits, embedding, before.features | after.features, found)
