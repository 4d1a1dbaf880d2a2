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
from rcjax.data.batching import chunk_size
from rcjax.hosts.host import Findings, Host, Output, layer_shapes, output_of
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.repairing.lenses.lensing import Lensing, lensed
from rcjax.repairing.scheduling import Wanted, where_wanted
from rcjax.repairing.stacks.restoring import Restorer, Restoring, sort
from rcjax.repairing.turning.turning import Turning, averaged, turned_back


class Repair(NamedTuple):
    """The pixels may be turned back, and the host may see them through a stack of lenses.

    A picture that needed neither may then be tried through the lenses that the router proposes.

    Attributes:
      host: the model that is repaired.
      turning: how turns are found and undone, if that is done in the pixels.
      averages: or else the number of turns that the host is averaged over, or 0.
      lensing: the lenses that are tried, if there are any.
      lensed: the change that each of those undoes.
      restoring: the stacks, if there are any.
      restored: the change that each stack undoes. A range has several.
      sums: the pairs of a turn and one of those changes that have a name of their own.
      report: how it did on the photos that were held out.
      times: its time on those as a multiple of the host's, by change. They hold only for the
        machine that fitted it, and aren't stored. Any that couldn't be told is left out.
    """

    host: Host
    turning: Turning | None = None
    averages: int = 0
    lensing: Lensing | None = None
    lensed: tuple[str, ...] = ()
    restoring: Restoring | None = None
    restored: tuple[str, ...] = ()
    sums: tuple[tuple[str, str], ...] = ()
    report: Mapping[str, Any] = {}
    times: Mapping[str, float] = {}

    @property
    def changes(self) -> tuple[str, ...]:
        stacked = dict.fromkeys(self.restored)
        return *self._turns, *self.lensed, *stacked, *map("+".join, self.sums)

    @property
    def _turns(self) -> tuple[str, ...]:
        return "none", *(self.turning.plan.turns.names if self.turning else ())

    def predictor(self) -> Predictor:
        plain = predictor_of(self.host)
        parts = {name: getattr(self, name) for name in ("turning", "lensing", "restoring")}
        has_turns = bool(set(TURNS[1:]) & {*self.lensed, *self.report.get("changes", ())})
        return dataclasses.replace(
            plain,
            apply=self._apply,
            variables={"host": plain.variables, **parts},
            changes=self.changes,
            report=dict(self.report),
            host=None,
            _host_name=self.host.name,
            _times=self.times,
            _finds_angles=has_turns or bool(self.turning or self.averages),
        )

    def _apply(self, variables: Any, pixels: Array, wanted: Wanted = None) -> Output:
        if pixels.shape[1] != (crop := self.host.preprocessing.crop):
            raise RcjaxError(f"A repaired model takes only {crop} px input.")
        output = self._upright(variables, pixels, wanted)
        if variables["lensing"]:
            output = self._through_lenses(variables, output, wanted)
        names = layer_shapes(self.host) if self.host.is_traceable else output.features
        return output._replace(features={name: output.features[name] for name in names})

    def _upright(self, variables: Any, pixels: Array, wanted: Wanted) -> Output:
        restorer = Restorer(
            self.host, variables["host"], variables["restoring"], wanted is not None
        )
        pictures = sort(
            restorer.restoring, pixels
        )  # Before a tilt is undone, which blurs a little.
        if variables["turning"]:
            output = turned_back(restorer, variables["turning"], pictures, wanted)
        else:
            run = (
                functools.partial(averaged, restorer, self.averages)
                if self.averages
                else restorer.answer
            )
            wanted = wanted if self.host.is_traceable else None
            output = where_wanted(run, pictures, wanted, chunk_size(pixels.shape[1]))
            nothing = jnp.zeros(len(pixels), int)
            output = output._replace(findings=Findings(nothing, nothing, nothing, angle=nothing))
        places = [[self._place(x, y) for y in ("none", *self.restored)] for x in self._turns]
        change = jnp.array(places)[output.findings.change, pictures.choice]
        return output._replace(findings=output.findings._replace(change=change))

    def _place(self, turn: str, other: str) -> int:
        """Among `changes`. With both, it is that of the turn, unless the sum has a name."""
        name = (
            f"{turn}+{other}" if (turn, other) in self.sums else other if turn == "none" else turn
        )
        return self.changes.index(name)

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
        first = len(self._turns) - 1
        found = Findings(first + lens, tries, turns[lens], angle=angles[lens])
        logits, embedding, found = jax.tree.map(
            functools.partial(jax.vmap(jnp.where), lens > 0),
            (after.logits, after.embedding, found),
            (before.logits, before.embedding, earlier._replace(tries=tries)),
        )
        return Output(logits, embedding, before.features | after.features, found)
