"""A gRPC server and its client. Each line of input has the client make that many rounds of calls."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

served = []


def total(request, context):
    served.append(1)
    if request == b"missing":
        context.abort(grpc.StatusCode.NOT_FOUND, "no cart for hunter2x")
    return request * 2000


methods = {"Total": grpc.unary_unary_rpc_method_handler(total)}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.Cart", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
call = channel.unary_unary("/shop.Cart/Total")
print(f"port={port}", flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        bodies = [b"hunter2x"] * 4 + [b"missing"]
        for answer in [call.future(body, metadata=[("authorization", "hunter2x")]) for body in bodies]:
            answer.exception()
    print(f"count={len(served)}", flush=True)
