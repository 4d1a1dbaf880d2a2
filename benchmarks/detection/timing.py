"""Times some YOLOX files in ONNX Runtime, taking turns.

python -m benchmarks.detection.timing PHOTO ORIGINAL.onnx REPAIRED.onnx...
"""

import sys
import time

import cv2
import numpy as np
import onnxruntime

from benchmarks.detection.judge import letterboxed

_ROUNDS = 50

if __name__ == "__main__":
    photo, *files = sys.argv[1:]
    feed = {"images": letterboxed(np.asarray(cv2.imread(photo))[..., ::-1])}
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    sessions = [onnxruntime.InferenceSession(file, options) for file in files]
    seconds = np.zeros((_ROUNDS, len(files)))
    for row, column in np.ndindex(seconds.shape):
        start = time.perf_counter()
        sessions[column].run(None, feed)
        seconds[row, column] = time.perf_counter() - start
    for file, median in zip(files, np.median(seconds, axis=0), strict=True):
        print(f"{file}: {1000 * median:.1f} ms")
