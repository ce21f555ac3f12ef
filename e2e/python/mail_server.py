"""aiosmtpd on loopback. It prints its port, and then each message that it accepts, as lines of JSON.

A recipient's name picks its fate: `unknown` is refused until a line arrives on standard input, `greylisted` is put off
once, and `slow` has its first message held until a line arrives. The server ends when standard input does.
"""

import argparse
import asyncio
import json
import ssl
import sys
from email import message_from_bytes, policy
from pathlib import Path

import trustme
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


class Inbox:
    def __init__(self) -> None:
        self.released = asyncio.Event()
        self.seen: set[str] = set()

    def is_first(self, address: str) -> bool:
        is_new = address not in self.seen
        self.seen.add(address)
        return is_new

    async def handle_RCPT(self, _server: SMTP, _session: Session, mail: Envelope, address: str, _: list[str]) -> str:
        if address.startswith("unknown") and not self.released.is_set():
            return "550 5.1.1 No such user"
        if address.startswith("greylisted") and self.is_first(address):
            return "451 4.7.1 Try again later"
        mail.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, mail: Envelope) -> str:
        if mail.rcpt_tos[0].startswith("slow") and self.is_first(mail.rcpt_tos[0]):
            await self.released.wait()
        message = message_from_bytes(mail.original_content or b"", policy=policy.default)
        report(
            sender=mail.mail_from,
            recipients=mail.rcpt_tos,
            headers={name.lower(): str(value) for name, value in message.items()},
            parts={part.get_content_type(): part.get_content() for part in message.walk() if not part.is_multipart()},
            defects=[repr(defect) for part in message.walk() for defect in part.defects],
            encrypted=server.transport is not None and server.transport.get_extra_info("ssl_object") is not None,
            authenticated=bool(session.authenticated),
        )
        return "250 OK"


def new_certificate(authority_file: Path) -> ssl.SSLContext:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(str(authority_file))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tls", choices=["implicit", "starttls"])
    parser.add_argument("--authority", type=Path, help="where to write the certificate that clients must trust")
    parser.add_argument("--login", help="the USER:PASSWORD that clients must give")
    options = parser.parse_args()

    def authenticate(_server: SMTP, _session: Session, _mail: Envelope, _how: str, given: LoginPassword) -> AuthResult:
        return AuthResult(success=f"{given.login.decode()}:{given.password.decode()}" == options.login, handled=False)

    inbox = Inbox()
    context = new_certificate(options.authority) if options.tls else None

    def connection() -> SMTP:
        return SMTP(
            inbox,
            hostname="localhost",
            tls_context=context if options.tls == "starttls" else None,
            authenticator=authenticate,
            auth_required=options.login is not None,
            auth_require_tls=False,
        )

    implicit = context if options.tls == "implicit" else None
    server = await asyncio.get_running_loop().create_server(connection, "127.0.0.1", options.port, ssl=implicit)
    report(port=server.sockets[0].getsockname()[1])
    while await asyncio.to_thread(sys.stdin.readline):
        inbox.released.set()


if __name__ == "__main__":
    asyncio.run(main())
