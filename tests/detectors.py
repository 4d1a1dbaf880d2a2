"""A tiny detector and a tiny segmenter that truly work, on photos of a red and a green block."""

import numpy as np
import onnx
from PIL import Image

import rcjax
from tests.onnx_graphs import Sketchpad

NAMES = ["red", "green"]
LAYOUTS = ["yolox", "yolov5", "yolov8", "detr", "xyxy", "three outputs", "after NMS"]


def blocks(count, seed=0):
    """Photos of several sizes under a bright sky, and the corners of their two blocks in pixels."""
    rng, photos, corners = np.random.default_rng(seed), [], []
    for number in range(count):
        height, width = [(80, 128), (128, 96), (96, 128)][number % 3]
        photo = np.linspace(220, 40, height)[:, None, None] + rng.normal(0, 4, (height, width, 3))
        boxes = []
        for kind, colour in enumerate([(250, 10, 10), (10, 250, 10)]):
            left, top = kind * width // 2 + rng.integers(2, 12), rng.integers(4, height - 48)
            right, bottom = left + rng.integers(24, 36), top + rng.integers(24, 44)
            photo[top:bottom, left:right] = colour
            boxes.append([left, top, right, bottom])
        photos.append(photo.clip(0, 255).astype(np.uint8))
        corners.append(boxes)
    return photos, np.array(corners, float)


def _colours(pad):
    """How red and how green each pixel is, from 0 to 1, and then again at half the size."""
    kernel = np.array([[2, -1, -1], [-1, 2, -1], [1, 1, 1], [0, 0, 1]], float)[..., None, None]
    x = pad("Relu", pad("Conv", "x", kernel, np.array([-0.1, -0.1, 0, 0])))
    x = pad("Relu", pad("Conv", x, np.tile(np.eye(4)[..., None, None], (2, 2)) / 4, strides=[2, 2]))
    return pad("Conv", x, np.eye(2, 4)[..., None, None] / 1.78)


def segmenter(form="maps", shape=("n", 3, 64, 64)):
    """Its "maps" are logits for the background and each colour. The others find only red."""
    pad = Sketchpad()
    x = pad("Mul", pad("Sub", _colours(pad), 0.5), 10.0)
    red = pad("Slice", x, [0], [1], [1])
    maps = pad("Concat", pad("Mul", red, 0.0), x, axis=1)
    output = {
        "maps": lambda: maps,
        "channels last": lambda: pad("Softmax", pad("Transpose", maps, perm=[0, 2, 3, 1])),
        "sigmoids": lambda: pad("Sigmoid", x),
        "one logit": lambda: red,
        "one probability": lambda: pad("Squeeze", pad("Sigmoid", red), [1]),
        "labels": lambda: pad("ArgMax", maps, axis=1),
    }[form]()
    return pad.model(shape, {"out": output})


def detector(layout, size=(64, 64)):
    """It finds each colour's box from its moments, and gives it in one of the `LAYOUTS`."""
    pad, (height, width) = Sketchpad(), size
    maps = pad("Reshape", _colours(pad), [0, 2, -1])
    places = 2.0 * np.indices((height // 2, width // 2))[::-1].reshape(2, -1).T + 1
    mass = pad("Add", pad("ReduceSum", maps, [2]), 1e-3)
    centre, square = (pad("Div", pad("MatMul", maps, x), mass) for x in (places, places**2))
    variance = pad("Relu", pad("Sub", square, pad("Mul", centre, centre)))
    sides = pad("Sqrt", pad("Add", pad("Mul", variance, 12.0), 1.0))
    score = pad("Mul", pad("Tanh", pad("Div", mass, 10.0)), np.array([[0.9], [0.8]]))
    scores = pad("Mul", score, np.eye(2))
    return pad.model([1, 3, *size], _outputs(pad, layout, size, centre, sides, score, scores))


def _outputs(pad, layout, size, centre, sides, score, scores):
    def columns(*parts):
        return pad("Concat", *parts, axis=2)

    cells = [(x, y, n) for n in (8, 16, 32) for y, x in np.ndindex(size[0] // n, size[1] // n)]
    grid, stride = np.split(np.array(cells, float), [2], axis=1)
    empty = np.hstack([grid * stride, stride, stride, np.zeros((len(cells), 3))])[None, 2:]
    corners = columns(*(pad(f, centre, pad("Div", sides, 2.0)) for f in ("Sub", "Add")))
    table = columns(corners, score, np.array([[[0.0], [1.0]]]))
    if layout == "yolox":
        rows = columns(
            pad("Sub", pad("Div", centre, 8.0), grid[:2]), pad("Log", pad("Div", sides, 8.0))
        )
        rows = columns(rows, score, np.eye(2)[None])
        return {"output": pad("Concat", rows, 0 * empty, axis=1)}
    if layout == "yolov5":
        return {
            "output": pad("Concat", columns(centre, sides, score, np.eye(2)[None]), empty, axis=1)
        }
    if layout == "yolov8":  # With a weaker duplicate of each box.
        both = [columns(centre, sides, x) for x in (scores, pad("Mul", scores, 0.9))]
        rows = pad("Concat", *both, empty[..., :6], axis=1)
        return {"output0": pad("Transpose", rows, perm=[0, 2, 1])}
    if layout == "detr":
        logits = pad("Log", pad("Add", columns(scores, pad("Sub", 1.0, score)), 1e-9))
        return {
            "pred_boxes": pad("Div", columns(centre, sides), np.tile(size[::-1], 2) * 1.0),
            "logits": logits,
        }
    if layout == "xyxy":
        return {"output0": table}
    if layout == "three outputs":
        labels = pad("Cast", pad("Gather", table, 5, axis=2), to=onnx.TensorProto.INT64)
        return {"labels": labels, "boxes": corners, "scores": pad("Squeeze", score, [2])}
    kept = pad(
        "NonMaxSuppression", corners, pad("Transpose", scores, perm=[0, 2, 1]), [9], [0.5], [0.3]
    )
    return {"boxes": pad("Gather", pad("Squeeze", table, [0]), pad("Gather", kept, 2, axis=1))}


def bring(graph, folder, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(graph, folder / "model.onnx")
    rcjax.import_model(folder / "model.onnx", folder / "mine", **{"mean": 0, "std": 1} | options)
    return rcjax.load(folder / "mine")


def bring_detector(layout, folder, size=(64, 64), **options):
    boxes = layout if layout in LAYOUTS[:4] else "xyxy"
    return bring(detector(layout, size), folder, **{"boxes": boxes, "classes": NAMES} | options)


def mask_of(photo, corners):
    mask = np.zeros(photo.shape[:2], np.uint8)
    for kind, (left, top, right, bottom) in enumerate(corners.astype(int), 1):
        mask[top:bottom, left:right] = kind
    return mask


def write_labelled(root, counts, seed=0):
    """YOLO's layout, with masks beside the labels."""
    for number, (split, count) in enumerate(counts.items()):
        for part in ("images", "labels", "masks"):
            (root / part / split).mkdir(parents=True)
        for index, (photo, corners) in enumerate(zip(*blocks(count, seed + number), strict=True)):
            Image.fromarray(photo).save(root / f"images/{split}/{index:03}.png")
            Image.fromarray(mask_of(photo, corners)).save(root / f"masks/{split}/{index:03}.png")
            low, high = np.split(corners / np.tile(photo.shape[1::-1], 2), 2, axis=1)
            rows = np.column_stack([[0, 1], (low + high) / 2, high - low])
            np.savetxt(root / f"labels/{split}/{index:03}.txt", rows, "%g")
    splits = "".join(f"{x}: images/{x}\n" for x in counts)
    (root / "data.yaml").write_text(f"{splits}names: [red, green]\n")
    return root
