from rcjax.auditing import wording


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
