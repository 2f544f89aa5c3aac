"""TF Serving's two predict protocols over the session loader, on loopback."""

import base64
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from export.session import served


@contextlib.contextmanager
def serving(model):
    """Serve version 1 of a model's folder. Yields the gRPC and the REST port."""

    class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == model.name
            outputs = call("serving_default", tf.make_ndarray(request.inputs["image_bytes"]))
            protos = {name: tf.make_tensor_proto(each) for name, each in outputs.items()}
            return predict_pb2.PredictResponse(outputs=protos)

    class Rest(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == f"/v1/models/{model.name}:predict"
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            outputs = call(
                "serving_default", [base64.b64decode(x["b64"]) for x in body["instances"]]
            )
            columns = [each.tolist() for each in outputs.values()]
            rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, default=bytes.decode).encode())

    with served(model / "1") as call, HTTPServer(("127.0.0.1", 0), Rest) as rest:
        rpc = grpc.server(ThreadPoolExecutor(1))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), rpc)
        port = rpc.add_insecure_port("127.0.0.1:0")
        rpc.start()
        threading.Thread(target=rest.serve_forever, daemon=True).start()
        try:
            yield port, rest.server_port
        finally:
            rest.shutdown()
            rpc.stop(0).wait()
