import dataclasses

import pytest

from rcjax.auditing import wording
from rcjax.auditing.models import AuditedModel
from rcjax.auditing.shipping import conclude
from rcjax.evaluation.payoff import payoff
from tests.known_models import brittle, repaired


def sentences(interval):
    changes = {"none": 0, "R": -0.25, "T": -0.125}
    model = {
        "name": "m",
        "top1": {name: 1 + change for name, change in changes.items()},
        "verdicts": dict.fromkeys("RT", "hurts" if interval[1] < 0 else "unsure"),
        "curves": {},
        "descriptions": dict.fromkeys(changes, ""),
        "images": dict.fromkeys(changes, 8),
        "from_clean": {k: {"difference": v, "interval": interval} for k, v in changes.items()},
    }
    return wording.sentences("summary", entry=model)


def test_a_loss_within_chance_is_called_so_and_not_ranked():
    assert sentences([-0.6, 0.1]).endswith("On 8 images, chance could explain that.")
    assert sentences([-0.4, -0.1]).endswith("at 12.5 points.")


@pytest.mark.parametrize(
    ("count", "ending"),
    [(2, "are c0 (4 of 9 lost) and c1 (4 of 9 lost)."), (7, "c4 (4 of 9 lost) and 2 others.")],
)
def test_only_five_classes_are_named_and_a_much_slower_guide_gets_a_hint(count, ending):
    model = dataclasses.replace(repaired(brittle(), "rot180"), report={"guide": {}})
    change = {"difference": -0.1, "interval": [-0.2, 0], "p": 1}
    classes = [{"class": f"c{n}, x", "images": 9, "host": 7, "repair": 3} for n in range(count)]
    figures = {**payoff([change], change), "milliseconds": {"clean": {"host": 1, "repair": 5}}}
    figures |= {"host": "old", "repair": "new", "labelled": True, "untried": [], "classes": classes}
    figures |= {"gains": {"rot180": change}, "losses": {}, "clean": change}
    found = conclude(figures, AuditedModel(model, "old", False), ["old"], is_default=False)
    assert found["worth_shipping"] is None and "one answer" in found["headline"]
    assert found["reasons"][0] == "It loses 10.0 points under rot180."
    assert found["reasons"][2].endswith(ending) and "--effort fast" in found["reasons"][-1]
