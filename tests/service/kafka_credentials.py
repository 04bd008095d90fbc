"""Certificates and OAuth tokens that the tests' broker trusts."""

import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from joserfc import jwt
from joserfc.jwk import RSAKey

AUDIENCE, ISSUER = "kafka", "tests"


def self_signed(folder, name):
    """A certificate for 127.0.0.1 that is its own authority. Its key is beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    path = folder / f"{name}.pem"
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    path.with_suffix(".key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return path


class TokenIssuer:
    def __init__(self):
        self.key = RSAKey.generate_key(2048, {"kid": "only", "alg": "RS256", "use": "sig"})

    def key_set(self):
        return {"keys": [self.key.as_dict(private=False)]}

    def token(self, seconds=3600):
        now = int(time.time())
        claims = {"sub": "loader", "aud": AUDIENCE, "iss": ISSUER, "iat": now, "exp": now + seconds}
        return jwt.encode({"alg": "RS256", "kid": "only"}, claims, self.key)
