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
