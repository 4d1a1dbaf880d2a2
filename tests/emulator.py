"""An emulator of Cloud Storage on loopback, with the object generations that TensorStore needs."""

import contextlib
import socketserver
from http import HTTPStatus

import pytest
from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

from tests.ports import free_port

_MOVE = r"/storage/v1/b/(?P<bucket_name>[^/]+)/o/(?P<object_id>.+)/moveTo/o/(?P<dest_object_id>.+)"


@contextlib.contextmanager
def emulator(bucket):
    """Yields the address of a server that has one empty bucket."""
    port = free_port()
    routes = [
        (path, {verb: _with_generations(handler) for verb, handler in handlers.items()})
        for path, handlers in [(_MOVE, {"POST": _move}), *server.HANDLERS]
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "HANDLERS", routes)
        patch.setattr(socketserver.TCPServer, "request_queue_size", 256)  # Saves come in bursts.
        with server.create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket):
            yield f"http://127.0.0.1:{port}"


def _move(request, response, storage):
    """The emulator lacks this call, and gcsfs would retry it for half a minute before copying."""
    request.params["dest_bucket_name"] = request.params["bucket_name"]
    objects.copy(request, response, storage)
    objects.delete(request, response, storage)


def _with_generations(handler):
    """TensorStore updates a manifest by reading its generation and writing only if that holds.

    The emulator neither tells the generation of a download nor checks that of a write.
    """

    def handle(request, response, storage):
        generation = _generation(request, storage)
        if request.query.get("ifGenerationMatch", [generation]) != [generation]:
            _ = request.data  # An unread body would reset the connection.
            response.status = HTTPStatus.PRECONDITION_FAILED
        elif request.query.get("ifGenerationNotMatch") == [generation] != ["0"]:
            response.status = HTTPStatus.NOT_MODIFIED
        else:
            handler(request, response, storage)
            if request.method == "GET" and generation != "0":
                response["x-goog-generation"] = generation

    return handle


def _generation(request, storage):
    """That of the object which the request names. "0" stands for none."""
    name = request.params.get("object_id") or request.query.get("name", [None])[0]
    try:
        return storage.get_file_obj(request.params.get("bucket_name"), name)["generation"]
    except NotFound:
        return "0"
