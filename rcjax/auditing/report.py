"""Gathers the content of report.json from what has been scored so far."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from rcjax.auditing import shipping
from rcjax.auditing.advice import advise
from rcjax.auditing.collapse import one_answer
from rcjax.auditing.commands import Commands
from rcjax.auditing.decision import decide
from rcjax.auditing.notes import notes
from rcjax.auditing.scoring import Scoring
from rcjax.auditing.subjects import Subject
from rcjax.auditing.summary import summarise
from rcjax.auditing.verdicts import Verdict, verdict, worst
from rcjax.auditing.words import describe
from rcjax.changes.change import Change
from rcjax.evaluation import outcomes
from rcjax.evaluation.outcomes import Outcome, Outcomes

_GALLERY = 8

Record = dict[str, Any]


class Reporter:
    """It can be asked again once there are more scores."""

    def __init__(
        self, scoring: Scoring, subjects: Mapping[str, Subject], commands: Commands
    ) -> None:
        self._scoring, self._subjects, self._commands = scoring, subjects, commands
        self._examples, self._changes = scoring.examples, scoring.agenda.changes
        self._times: dict[tuple[str, str], Any] = {}

    def report(self, measures: Mapping[str, dict[str, Any]] = {}) -> dict[str, Any]:
        """`measures` has further keys for each model's entry."""
        seen = {
            model: {name: self._outcome(model, x) for name, x in self._changes.items()}
            for model in self._subjects
        }
        entries = [self._entry(name, seen[name], measures.get(name, {})) for name in seen]
        comparisons = [self._comparison(*x, seen) for x in itertools.combinations(entries, 2)]
        parts = filter(None, (self._examples, self._examples.pairs))
        return {
            "labelled": bool(self._examples.classes),
            "summary": [*summarise(entries, comparisons), *notes(self._subjects, self._examples)],
            "models": entries,
            "comparisons": comparisons,
            "example": int(self._examples.indices[0]),
            "skipped_images": sorted({name for each in parts for name in each.skipped.names()}),
            "left_out": self._examples.left_out,
        }

    def _outcome(self, name: str, change: Change) -> Outcome:
        """Without labels a repair is held to its host's answers, or altering them would be free."""
        own, subject = self._scoring.outcome(name, change), self._subjects[name]
        hosts = [host for host, other in self._subjects.items() if subject.is_repair_of(other)]
        if own.labelled or not hosts:
            return own
        return dataclasses.replace(own, truth=self._scoring.outcome(hosts[0], change).clean)

    def _entry(self, name: str, seen: Outcomes, measures: dict[str, Any]) -> dict[str, Any]:
        collapse = one_answer(self._scoring.models[name], seen)
        best: Verdict = "unsure" if collapse else "harmless"
        ranges = {x: self._curve(name, x, best) for x in self._scoring.agenda.curves}
        verdicts = {
            change: worst([best, verdict(outcome), *ranges.get(change, {}).get("verdicts", ())])
            for change, outcome in seen.items()
            if change != "none"
        }
        descriptions = {key: describe(change) for key, change in self._changes.items()}
        entry = {
            "name": name,
            "task": self._subjects[name].predictor.task.name,
            "descriptions": descriptions,
            **outcomes.scores(seen),
            "one_answer": collapse,
            "verdicts": verdicts,
            **measures,
        }
        if "mean_changes" in entry:
            entry["outputs"] = list(self._scoring.models[name].classes)
        subject = self._subjects[name]
        repairs = [other for other in self._subjects.values() if other.is_repair_of(subject)]
        return entry | {
            "curves": ranges | measures.get("curves", {}),
            "advice": advise(entry, subject, repairs, self._scoring.agenda, self._commands),
            "failures": self._failures(name, seen, None),
        }

    def _curve(self, name: str, change: str, best: Verdict) -> dict[str, Any]:
        steps = self._scoring.agenda.curves[change]
        seen = {str(x): self._outcome(name, step) for x, step in steps.items()}
        scores, score = outcomes.scores(seen), next(iter(seen.values())).score
        return {
            "values": list(steps),
            **{key: list(scores[key].values()) for key in (score, "interval", "from_clean")},
            "verdicts": [worst([best, verdict(outcome)]) for outcome in seen.values()],
            "images": min(scores["images"].values()),
        }

    def _comparison(self, one: Record, other: Record, seen: Mapping[str, Outcomes]) -> Record:
        first, second = one["name"], other["name"]
        comparison = {
            "first": first,
            "second": second,
            "differences": outcomes.differences(seen[first], seen[second]),
            "fixed_by_second": self._failures(first, seen[first], seen[second]),
            "fixed_by_first": self._failures(second, seen[second], seen[first]),
        }
        collapsed = [entry["name"] for entry in (one, other) if entry["one_answer"]]
        for host, repair in itertools.permutations((first, second)):
            if self._subjects[repair].is_repair_of(self._subjects[host]):
                comparison["shipping"] = self._shipping(host, repair, seen, collapsed)
        return comparison

    def _shipping(
        self, host: str, repair: str, seen: Mapping[str, Outcomes], collapsed: list[str]
    ) -> Record:
        names, subject = list(self._changes)[1:], self._subjects[repair]
        aims = [x for x in names if subject.covers(x, self._changes[x])]
        aims = aims if subject.repaired_against else names  # The paper's lenses may name none.
        if (host, repair) not in self._times:
            models = self._subjects[host].predictor, subject.predictor
            changes = [self._changes[name] for name in aims]
            self._times[host, repair] = shipping.milliseconds(*models, changes, self._examples)
        found = {
            "host": host,
            "repair": repair,
            **shipping.weigh(seen[host], seen[repair], aims, self._scoring.models[host].classes),
            "untried": subject.untried(self._changes),
            "milliseconds": self._times[host, repair],
        }
        is_usual = self._scoring.agenda.is_usual
        return found | decide(found, subject, is_usual=is_usual, collapsed=collapsed)

    def _failures(self, name: str, own: Outcomes, rival: Outcomes | None) -> list[dict[str, Any]]:
        model = self._scoring.models[name]
        return outcomes.failures(model, self._examples, self._changes, own, rival, _GALLERY)
