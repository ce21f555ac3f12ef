"""Reads messages as a subscriber in another language would: with the CloudEvents SDK and the AsyncAPI document.

The arguments are that document and a JSON list of messages. It prints what is wrong with each, as a JSON list of lists.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from jsonschema_rs import Draft7Validator


def faults(document: dict[str, Any], message: dict[str, str]) -> Iterator[str]:
    # The SDK has no NATS binding, but structured mode is the same header and body on either.
    event = from_http_event(HTTPMessage({"content-type": message["content_type"]}, message["body"].encode()))
    kind, order_id = event.get_type(), event.get_subject()
    if document["channels"][kind]["address"].format(order_id=order_id) != message["subject"]:
        yield f"{kind} came on {message['subject']}"
    schema = {**document["components"]["messages"][kind]["payload"], "components": document["components"]}
    for error in Draft7Validator(schema, validate_formats=True).iter_errors(json.loads(message["body"])):
        yield f"{kind} at {error.instance_path}: {error.message}"


if __name__ == "__main__":
    document, messages = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    print(json.dumps([list(faults(document, message)) for message in messages]))
