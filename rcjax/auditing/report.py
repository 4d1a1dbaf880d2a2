"""Gathers the content of report.json from what has been scored so far."""

import itertools
from collections.abc import Mapping
from typing import Any

from rcjax.auditing import shipping
from rcjax.auditing.advice import advise
from rcjax.auditing.commands import Commands
from rcjax.auditing.scoring import Scoring
from rcjax.auditing.subjects import Subject
from rcjax.auditing.summary import summarise
from rcjax.auditing.verdicts import verdict, worst
from rcjax.auditing.words import describe
from rcjax.evaluation import outcomes
from rcjax.evaluation.outcomes import Outcomes

_GALLERY = 8


class Reporter:
    """It can be asked again once there are more scores."""

    def __init__(
        self, scoring: Scoring, subjects: Mapping[str, Subject], commands: Commands
    ) -> None:
        self._scoring, self._subjects, self._commands = scoring, subjects, commands
        self._examples, self._changes = scoring.examples, scoring.agenda.changes
        self._labelled = bool(self._examples.classes)
        self._times: dict[tuple[str, str], Any] = {}

    def report(self, measures: Mapping[str, dict[str, Any]] = {}) -> dict[str, Any]:
        """`measures` has further keys for each model's entry."""
        seen = {name: self._scoring.tally.outcomes(name, self._changes) for name in self._subjects}
        entries = [self._entry(name, seen[name], measures.get(name, {})) for name in seen]
        comparisons = [self._comparison(*pair, seen) for pair in itertools.combinations(seen, 2)]
        return {
            "labelled": self._labelled,
            "summary": summarise(entries, comparisons),
            "models": entries,
            "comparisons": comparisons,
            "example": int(self._examples.indices[0]),
            "skipped_images": self._examples.skipped.names(),
        }

    def _entry(self, name: str, seen: Outcomes, measures: dict[str, Any]) -> dict[str, Any]:
        ranges = {x: self._curve(name, x) for x in self._scoring.agenda.curves}
        verdicts = {
            change: worst(
                [verdict(outcome, self._scoring.score), *ranges.get(change, {}).get("verdicts", ())]
            )
            for change, outcome in seen.items()
            if change != "none"
        }
        scores = outcomes.scores(seen, labelled=self._labelled)
        descriptions = {key: describe(change) for key, change in self._changes.items()}
        entry = {
            "name": name,
            "descriptions": descriptions,
            **scores,
            "verdicts": verdicts,
            **measures,
        }
        return entry | {
            "curves": ranges | measures.get("curves", {}),
            "advice": advise(entry, self._subjects[name], self._scoring.agenda, self._commands),
            "failures": self._failures(name, seen, None),
        }

    def _curve(self, name: str, change: str) -> dict[str, Any]:
        steps, score = self._scoring.agenda.curves[change], self._scoring.score
        seen = {str(x): self._scoring.tally.outcome(name, step) for x, step in steps.items()}
        scores = outcomes.scores(seen, labelled=self._labelled)
        return {
            "values": list(steps),
            **{key: list(scores[key].values()) for key in (score, "interval", "from_clean")},
            "verdicts": [verdict(outcome, score) for outcome in seen.values()],
            "images": min(scores["images"].values()),
        }

    def _comparison(self, first: str, second: str, seen: Mapping[str, Outcomes]) -> dict[str, Any]:
        comparison = {
            "first": first,
            "second": second,
            "differences": outcomes.differences(seen[first], seen[second]),
            "fixed_by_second": self._failures(first, seen[first], seen[second]),
            "fixed_by_first": self._failures(second, seen[second], seen[first]),
        }
        for host, repair in itertools.permutations((first, second)):
            if self._subjects[repair].is_repair_of(self._subjects[host]):
                comparison["shipping"] = self._shipping(host, repair, seen)
        return comparison

    def _shipping(self, host: str, repair: str, seen: Mapping[str, Outcomes]) -> dict[str, Any]:
        names, models = list(self._changes)[1:], self._scoring.models
        aims = [x for x in names if self._subjects[repair].covers(x, self._changes[x])] or names
        if (host, repair) not in self._times:
            self._times[host, repair] = shipping.milliseconds(
                models[host], models[repair], [self._changes[x] for x in aims], self._examples
            )
        weighed = shipping.weigh(seen[host], seen[repair], aims, models[host].classes)
        found = {
            "host": host,
            "repair": repair,
            **weighed,
            "milliseconds": self._times[host, repair],
        }
        return found | shipping.explain(found, self._subjects[repair], labelled=self._labelled)

    def _failures(self, name: str, own: Outcomes, rival: Outcomes | None) -> list[dict[str, Any]]:
        return outcomes.failures(self._scoring.models[name], self._examples, own, rival, _GALLERY)
