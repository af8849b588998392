"""A server of the 2024 protocol, which most published ones still speak. It prints a banner too."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    print("Server started!", flush=True)
    names = ["grow"]
    for number, request in enumerate(map(json.loads, sys.stdin)):
        if "--initialize-first" in sys.argv and number == 0 and request["method"] != "initialize":
            sys.exit("Error: expect initialize request")
        match request["method"]:
            case "initialize":
                result = {
                    "protocolVersion": "2024-11-05",
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "old", "version": "1"},
                }
            case "tools/list":
                result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names]}
            case "tools/call":
                names.append("grown")
                send(method="notifications/tools/list_changed")
                result = {"content": [{"type": "text", "text": "long " * 100_000}]}
            case _:
                if "id" in request:
                    send(id=request["id"], error={"code": -32601, "message": "Method not found"})
                continue
        send(id=request["id"], result=result)


if __name__ == "__main__":
    serve()
