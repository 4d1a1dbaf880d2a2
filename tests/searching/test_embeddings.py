import numpy as np

import rcjax
from rcjax.searching.embeddings import read_embeddings
from tests.known_models import invariant, write_lit


def test_a_damaged_gallery_is_read_rightly_or_named(tmp_path):
    path, vectors, refused = tmp_path / "gallery.npz", np.eye(3, dtype="f4"), 0
    arrays = {"paths": list("abc"), "embeddings": vectors, "fingerprint": "f", "format_version": 1}
    np.savez_compressed(path, **arrays)
    whole = path.read_bytes()
    for at in range(0, len(whole), 2):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            np.testing.assert_array_equal(read_embeddings(path).embeddings, vectors)
        except rcjax.RcjaxError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert refused > 100


def test_a_query_needs_no_path(tmp_path):
    path = write_lit(tmp_path, 3) / "up/001.png"
    queries = [rcjax.read_image(path), path.read_bytes(), path]
    rows = rcjax.search(invariant(), tmp_path, queries, top=np.int8(1))
    assert [row["query"] for row in rows] == ["image 0", "image 1", str(path)]
    assert {row["path"] for row in rows} == {str(path)}
