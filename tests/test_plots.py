import numpy as np

from rcjax import measures, plots
from tests.known_models import brittle, write_lit


def test_plots_draw_what_the_measures_give(tmp_path):
    data, model = write_lit(tmp_path, 4), brittle()
    result = measures.curves(model, data)
    figure = plots.curve({"mine": result}, "shift")
    drawn, curve = figure.axes[0].lines[0], result["curves"]["shift"]
    assert (drawn.get_xdata().tolist(), (drawn.get_ydata() / 100).tolist()) == (
        curve["values"],
        curve["top1"],
    )
    assert figure._repr_png_().startswith(b"\x89PNG")

    case = measures.failures(model, data)[0]
    (tile,) = plots.gallery(model, data, [case]).axes
    answer = model.predict(tile.images[0].get_array().data).argmax()
    assert model.classes[answer] == case["answer"] and case["expected"] in tile.get_title()
    assert len(plots.distortions(model, data).axes) == 10


def test_a_model_may_be_given_by_its_path(trained, photos):
    result = measures.accuracy(str(trained), photos, ["none"], images=np.int64(6))
    assert (result["top1"], result["images"]) == ({"none": 1}, {"none": 6})
    (tile,) = plots.gallery(trained, photos, [{"index": 0, "distortion": "none"}]).axes
    assert tile.images[0].get_array().shape == (8, 8, 3)
