"""Stripe's own library, as a second opinion. SECRET is the webhook secret, or for a call the API key.

sign BODY               prints a Stripe-Signature
receive                 prints its port, and then its verdict on each webhook, until standard input ends
charge-and-refund URL   does that at a pretend Stripe, and prints the two statuses
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import stripe

SECRET = os.environ["SECRET"]


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            verdict = str(stripe.Webhook.construct_event(body, self.headers["stripe-signature"], SECRET).type)
        except stripe.SignatureVerificationError:
            verdict = "refused"
        self.send_response(204)
        self.end_headers()
        print(json.dumps({"verdict": verdict}), flush=True)

    def log_message(self, format: str, *args: object) -> None:
        """Each request is on standard output already."""


def receive() -> None:
    server = HTTPServer(("127.0.0.1", 0), Endpoint)
    print(json.dumps({"port": server.server_port}), flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()


def charge_and_refund(url: str) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    stripe.enable_telemetry = False
    api = stripe.StripeClient(SECRET, base_addresses={"api": url}).v1
    intent = api.payment_intents.create({"amount": 1999, "currency": "usd", "payment_method": "pm_card_visa"})
    intent = api.payment_intents.confirm(intent.id)
    refund = api.refunds.create({"payment_intent": intent.id, "amount": 500})
    print(intent.status, refund.status)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["sign", body]:
            print(stripe.WebhookSignature.generate_signature_header(body, SECRET))
        case ["receive"]:
            receive()
        case ["charge-and-refund", url]:
            charge_and_refund(url)
        case _:
            sys.exit(__doc__)
