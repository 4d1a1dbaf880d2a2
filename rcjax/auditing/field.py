"""Scores the models on field photos, and lets those decide the audit's advice."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rcjax.auditing.commands import Commands
from rcjax.auditing.models import AuditedModel
from rcjax.auditing.rows import Record, shippings
from rcjax.auditing.wording import paragraphs, sentences
from rcjax.core.progress import part
from rcjax.core.trees import joined
from rcjax.evaluation.agreement import agrees
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import CLEAN
from rcjax.evaluation.loop import Chunk, evaluate
from rcjax.evaluation.outcome import Outcome
from rcjax.evaluation.outcomes import outcomes_of
from rcjax.evaluation.payoff import payoff
from rcjax.hosts.host import Output
from rcjax.hosts.spatial.task import SpatialTask

_CONFIDENCE_PHOTOS = 200


@dataclasses.dataclass(frozen=True)
class Field:
    """Photos from where the models will work.

    Attributes:
      source: their name, or None if they were given in memory.
      are_seen: whether a repair has learned from them, as too few others were left.
      diagnosis: how they differ from the clean ones.
      pictures: for each group in the diagnosis, some real photos and some simulated ones.
    """

    data: EvalSet
    source: str | None
    are_seen: bool
    diagnosis: dict[str, Any]
    pictures: list[tuple[np.ndarray, np.ndarray]]


class _Answers(NamedTuple):
    outcome: Outcome
    confidence: float | None
    is_repaired: np.ndarray


def add_field(
    report: dict[str, Any],
    field: Field,
    models: Mapping[str, AuditedModel],
    commands: Commands,
    *,
    keeps_advice: bool,
) -> None:
    """Adds "field" to a report, and rewrites its advice and its verdicts on shipping.

    Those rest on simulated photos, so their steps stay only if the user named changes too.
    """
    answers: dict[str, _Answers] = {}
    for name, model in models.items():
        with part(1 / (len(models) - len(answers))):
            answers[name] = _answers(model, field.data)
    scores = {x: _scores(models[x], answers[x], field, commands.data) for x in models}
    report["field"] = field.diagnosis | {
        "data": field.source or "the pictures given",
        "labelled": bool(field.data.classes),
        "summary": paragraphs("field", **field.diagnosis),
        "models": scores,
    }
    report["skipped_images"] = sorted({*report["skipped_images"], *field.data.skipped.names()})
    for entry in report["models"]:
        advice = _advice(entry, models, report["field"], field, commands)
        advice["steps"] += entry["advice"]["steps"] if keeps_advice else []
        entry["advice"] |= {} if entry["one_answer"] else advice
    for shipping in shippings(report):
        host, repair = (answers[shipping[role]].outcome for role in ("host", "repair"))
        task = models[shipping["host"]].predictor.task
        altered = 1 - agrees(task, host.answer, repair.answer).mean().item()
        gain = repair.gain_over(host) if field.data.classes else None
        shipping |= _shipping(shipping, gain, altered, scores, field)  # type: ignore[operator]


def _answers(model: AuditedModel, data: EvalSet) -> _Answers:
    task = model.predictor.task
    if isinstance(task, SpatialTask):
        outcome = outcomes_of(model.predictor, data, [])[CLEAN]
        return _Answers(outcome, None, outcome.extras["found"])
    chunk: Chunk = joined(evaluate(model.predictor, data, [CLEAN], _change))
    answer, logits = chunk.answers[:, 0], chunk.logits[:, 0]
    confidence = float(task.confidence(logits).mean()) if task.takes_labels else None  # type: ignore[arg-type]
    is_repaired = np.zeros(len(answer), bool) if chunk.kept is None else chunk.kept[:, 0] > 0
    outcome = Outcome(chunk.example, chunk.truth, answer, answer, {}, bool(data.classes), task)
    return _Answers(outcome, confidence, is_repaired)


def _change(output: Output) -> Any:
    return output.findings.change


def _scores(model: AuditedModel, own: _Answers, field: Field, clean: EvalSet) -> dict[str, Any]:
    scores: dict[str, Any] = {
        "images": len(own.is_repaired),
        "repaired": own.is_repaired.mean().item(),
    }
    if field.data.classes:
        scores |= {key: own.outcome.scores()[key] for key in (own.outcome.metric, "interval")}
    if own.confidence is not None:
        usual = _answers(model, clean.sample(_CONFIDENCE_PHOTOS)).confidence
        scores |= {"confidence": own.confidence, "clean_confidence": usual}
    return scores


def _advice(
    entry: Record,
    models: Mapping[str, AuditedModel],
    found: Record,
    field: Field,
    commands: Commands,
) -> dict[str, Any]:
    model = models[entry["name"]]
    repairs = [x.predictor for x in models.values() if x.is_repair_of(model)]
    may_hurt = found["turned"] or any(x["finding"] != "harmless" for x in found["groups"])
    is_wanted, command = may_hurt and not model.has_lenses, None
    is_untried = is_wanted and not any("field" in repair.report for repair in repairs)
    if is_untried and model.host and commands.photos and field.source:
        command = commands.repair_like(model.host, field.source)
    facts = {"entry": entry, "scores": found["models"][entry["name"]], "command": command}
    facts |= {"model": model, "may_hurt": may_hurt, "is_untried": is_untried}
    headline, *texts = paragraphs("field_advice", **facts)
    steps = [{"text": text, "command": None} for text in texts]
    if command:
        steps[-1]["command"] = command
    hurts = [*entry["advice"]["hurts"], *["field"] * bool(is_wanted)]
    return {"headline": headline, "hurts": hurts, "command": command, "steps": steps}


def _shipping(
    simulated: Record, gain: Record | None, altered: float, scores: Record, field: Field
) -> dict[str, Any]:
    """Only labels can show that a repair helps. Without them it can only be seen to do nothing."""
    weighed: dict[str, Any] = dict(payoff([gain] if gain else [], simulated["clean"]))
    if not altered:
        weighed["worth_shipping"] = False
    facts = {"gain_on_field": gain, "altered": altered, "scores": scores, "seen": field.are_seen}
    facts = {**simulated, **weighed, **facts}
    return weighed | {
        "gains": {**({"field": gain} if gain else {}), **simulated["gains"]},
        "untried": [],
        "headline": sentences("field_shipping", **facts),
        "reasons": paragraphs("field_reasons", **facts) + simulated["reasons"],
    }
