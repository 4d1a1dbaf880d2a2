"""Gathers the content of report.json from what has been scored so far."""

import itertools
from collections.abc import Mapping
from typing import Any

from rcjax.auditing import shipping
from rcjax.auditing.advice import advise
from rcjax.auditing.collapse import one_answer
from rcjax.auditing.commands import Commands
from rcjax.auditing.corruptions import corruption_errors
from rcjax.auditing.models import AuditedModel
from rcjax.auditing.rows import Record
from rcjax.auditing.scoring import Scorer
from rcjax.auditing.verdicts import Verdict, verdict, worst
from rcjax.auditing.wording import paragraphs, sentences
from rcjax.changes.change import Change
from rcjax.evaluation.outcome import Outcome, Outcomes
from rcjax.evaluation.outcomes import differences, failures, scores
from rcjax.evaluation.region_outcomes import worst_images
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import RAW

_FAILURES = 8  # In each gallery.


class Reporter:
    """Makes a report. It can be asked again once the scorer has more scores."""

    def __init__(self, scorer: Scorer, models: Mapping[str, AuditedModel]) -> None:
        self.scorer, self._models = scorer, models
        self._data, self._changes = scorer.data, scorer.agenda.changes
        self._hosts = {
            name: [host for host in models if model.is_repair_of(models[host])]
            for name, model in models.items()
        }
        self._times: dict[tuple[str, str], Any] = {}  # Measured only once.

    def report(self, commands: Commands) -> dict[str, Any]:
        data, models = self._data, self._models
        outcomes = {name: self.outcomes(name, self._changes) for name in models}
        entries = [self._entry(name, outcomes[name], commands) for name in models]
        comparisons = [self._comparison(*x, outcomes) for x in itertools.combinations(entries, 2)]
        summary = [sentences("summary", entry=entry) for entry in entries]
        against_first = comparisons[: len(entries) - 1]
        summary += [sentences("comparison", entry=entries[0], **x) for x in against_first]
        skipped = {name for x in filter(None, (data, data.pairs)) for name in x.skipped.names()}
        return {
            "labelled": bool(data.classes),
            "summary": summary + paragraphs("notes", data=data, models=models, hosts=self._hosts),
            "models": entries,
            "comparisons": comparisons,
            "example": int(data.indices[0]),
            "skipped_images": sorted(skipped),
            "left_out": data.left_out,
        }

    def corruptions(self) -> dict[str, Any]:
        """Only once the scorer has finished."""
        cells = {cell: cell for cell in self.scorer.agenda.corruptions}
        return corruption_errors({name: self.outcomes(name, cells) for name in self._models})

    def outcomes(self, name: str, changes: Mapping[Any, Change]) -> dict[Any, Outcome]:
        """Without labels a repair is held to its host's answers, or altering them would be free."""
        hosts = self._hosts[name]

        def outcome(change: Change) -> Outcome:
            own = self.scorer.outcome(name, change)
            if own.labelled or not hosts:
                return own
            return own.held_to(self.scorer.outcome(hosts[0], change).clean)

        return {key: outcome(change) for key, change in changes.items()}

    def _entry(self, name: str, outcomes: Outcomes, commands: Commands) -> dict[str, Any]:
        model, measures = self._models[name], self.scorer.measures[name]
        collapse, agenda = one_answer(self.scorer.models[name], outcomes), self.scorer.agenda
        best: Verdict = "unsure" if collapse else "harmless"
        curves = {key: self._curve(name, x, best) for key, x in agenda.ranges.items()}
        verdicts = {
            change: worst([best, verdict(outcome), *curves.get(change, {}).get("verdicts", ())])
            for change, outcome in outcomes.items()
            if change != "none"
        }
        entry = {
            "name": name,
            "task": model.predictor.task.name,
            "descriptions": {key: change.describe() for key, change in self._changes.items()},
            **scores(outcomes),
            "one_answer": collapse,
            "verdicts": verdicts,
            **measures,
            "curves": curves | measures.get("curves", {}),
            "failures": self._failures(name, outcomes, None),
        }
        if "mean_changes" in entry:
            is_raw = model.predictor.task is RAW
            entry["outputs"] = ["raw values"] if is_raw else list(model.predictor.classes)
        repairs = [other for other in self._models.values() if other.is_repair_of(model)]
        return entry | {"advice": advise(entry, model, repairs, agenda, commands)}

    def _curve(self, name: str, change: Change, best: Verdict) -> dict[str, Any]:
        outcomes = self.outcomes(name, change.steps())
        table, metric = scores(outcomes), next(iter(outcomes.values())).metric
        return {
            "values": list(outcomes),
            **{key: list(table[key].values()) for key in (metric, "interval", "from_clean")},
            "verdicts": [worst([best, verdict(outcome)]) for outcome in outcomes.values()],
            "images": min(table["images"].values()),
        }

    def _comparison(self, one: Record, other: Record, outcomes: Mapping[str, Outcomes]) -> Record:
        first, second = one["name"], other["name"]
        comparison = {
            "first": first,
            "second": second,
            "differences": differences(outcomes[first], outcomes[second]),
            "fixed_by_second": self._failures(first, outcomes[first], outcomes[second]),
            "fixed_by_first": self._failures(second, outcomes[second], outcomes[first]),
        }
        collapsed = [entry["name"] for entry in (one, other) if entry["one_answer"]]
        for host, repair in itertools.permutations((first, second)):
            if host in self._hosts[repair]:
                comparison["shipping"] = self._shipping(host, repair, outcomes, collapsed)
        return comparison

    def _shipping(
        self, host: str, repair: str, outcomes: Mapping[str, Outcomes], collapsed: list[str]
    ) -> Record:
        model, changes = self._models[repair], self._changes
        # The paper's lenses may name no target, and no two diagnoses give quite the same recipe.
        takes_all = not model.targets or self.scorer.agenda.recipes is not None
        targets = [x for x in list(changes)[1:] if takes_all or model.covers(changes[x])]
        if (host, repair) not in self._times:
            timed = self._models[host].predictor, model.predictor, [changes[x] for x in targets]
            self._times[host, repair] = shipping.milliseconds(*timed, self._data)
        classes = self.scorer.models[host].classes
        figures = {
            "host": host,
            "repair": repair,
            **shipping.weigh(outcomes[host], outcomes[repair], targets, classes),
            "untried": model.untried(changes),
            "milliseconds": self._times[host, repair],
        }
        is_default = self.scorer.agenda.is_default
        return shipping.conclude(figures, model, collapsed, is_default=is_default)

    def _failures(self, name: str, own: Outcomes, rival: Outcomes | None) -> list[dict[str, Any]]:
        model = self.scorer.models[name]
        pick = worst_images if isinstance(model.task, SpatialTask) else failures
        return pick(model, self._data, self._changes, own, rival, _FAILURES)
