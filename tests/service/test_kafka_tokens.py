"""Logins with a token: OAUTHBEARER with client credentials, and Amazon MSK's IAM."""

import base64
import json
import secrets
import time
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials

from brokers import loaded_ids, running
from kafka_credentials import TokenIssuer
from kafka_gateway import gateway
from kafka_services import TokenServer, serving
from test_kafka_security import SIDES, one_row_through, relay

REGION = "eu-west-2"


@pytest.fixture
def tokens(kafka_server):
    with serving(TokenServer(kafka_server.issuer)) as server:
        yield server


def oidc(tokens, **extra):
    settings = {"method": "oidc", "client.id": tokens.login[0], "client.secret": tokens.login[1]}
    settings |= {"token.endpoint.url": f"{tokens.url}/token", **extra}
    return {"sasl.mechanism": "OAUTHBEARER"} | {f"sasl.oauthbearer.{name}": value for name, value in settings.items()}


def login_fields(message):
    """The pairs in a client's first message, as RFC 7628 frames them."""
    return dict(pair.split("=", 1) for pair in message.decode().split("\x01")[1:] if pair)


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_client_credentials_admit_a_source_and_a_sink(alluvium, kafka_server, broker, disk, tokens, delivery):
    client = kafka_server.client("sasl_tls", oidc(tokens))
    definition, source, target = relay(client, broker, disk, delivery=delivery)
    definition["source"]["kafka"]["report_to_group"] = source

    result = alluvium.attempt(definition)

    assert result.returncode == 0, result.stderr
    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2]
    assert "WARN" not in result.stderr
    shown = b"".join([*map(disk.read, disk.names()), result.stderr.encode(), result.stdout.encode()])
    assert not [secret for secret in [tokens.login[1], *tokens.tokens] if secret.encode() in shown]


def test_the_scope_reaches_the_token_server_and_extensions_the_broker(alluvium, kafka_server, broker, disk, tokens):
    options, logins = oidc(tokens, scope="kafka read&write", extensions="logicalCluster=lkc-1,identityPoolId=p-2"), []

    with gateway(kafka_server.addresses["sasl"]) as front:
        front.on_login = lambda message: logins.append(login_fields(message)) or message
        client = kafka_server.client("sasl", options) | {"bootstrap_servers": front.address}
        alluvium.run(relay(client, broker, disk)[0])

    assert {dict(parse_qsl(request.body))["scope"] for request in tokens.requests} == {"kafka read&write"}
    assert {(login["logicalCluster"], login["identityPoolId"]) for login in logins} == {("lkc-1", "p-2")}


def test_a_stream_outlives_its_tokens(alluvium, kafka_server, broker, disk, tokens):
    tokens.seconds = 5
    definition, source, target = relay(kafka_server.client("sasl", oidc(tokens)), broker, disk)

    with running(alluvium, definition | {"trigger": "asap"}) as run:
        run.wait_for(lambda: len(broker.consume(target)) == 2, "the first rows")
        expiry = time.time() + tokens.seconds
        run.wait_for(lambda: time.time() > expiry, "the first tokens to expire")
        broker.produce_ids(source, [3])
        run.wait_for(lambda: len(broker.consume(target)) >= 3, "a later row")

    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2, 3]


@SIDES
def test_a_token_server_that_is_down_is_tried_again(alluvium, kafka_server, broker, disk, tokens, side):
    tokens.outage = (503, {})
    definition, has_arrived = one_row_through(side, kafka_server.client("sasl", oidc(tokens)), broker, disk)

    with running(alluvium, definition) as run:
        complaint = run.wait_for(run.complaints, "a complaint")[0]
        tokens.outage = None
        run.wait_for(has_arrived, "the row")

    assert "token" in complaint
    assert "503" in complaint


@SIDES
@pytest.mark.parametrize(("fault", "cause"), [("secret", "invalid_client"), ("issuer", "refuses the credentials")])
def test_a_refusal_stops_the_stream(alluvium, kafka_server, broker, disk, tokens, side, fault, cause):
    options = oidc(tokens)
    if fault == "secret":
        options["sasl.oauthbearer.client.secret"] = secrets.token_hex(12)
    else:
        tokens.issuer = TokenIssuer()
    definition, _ = one_row_through(side, kafka_server.client("sasl", options), broker, disk)

    result = alluvium.attempt(definition)

    assert result.returncode == 1, result.stderr
    assert cause in result.stderr
    assert not [s for s in [options["sasl.oauthbearer.client.secret"], *tokens.tokens] if s in result.stderr]


@SIDES
def test_the_daemon_asks_only_an_allowed_token_server(alluvium, kafka_server, broker, disk, tokens, side):
    client = kafka_server.client("sasl", oidc(tokens))
    definition, has_arrived = one_row_through(side, client, broker, disk)
    allowed = f"{disk.root},{client['bootstrap_servers']}"

    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = allowed
    with alluvium.serve() as daemon:
        refusal = daemon.put(definition)
    assert (refusal.ok, tokens.requests) == (False, [])
    assert "allowed_locations" in refusal.text

    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{allowed},{tokens.url}"
    with alluvium.serve() as daemon:
        daemon.create(definition | {"trigger": "available_now"})
        status = daemon.final_status("test")
    assert (status["state"], bool(has_arrived())) == ("finished", True)
    assert tokens.login[1] not in json.dumps(status)


def presigned(token):
    """The parts of the URL in an MSK token. The client's name is added after signing."""
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert query.pop("User-Agent")
    assert set(token).isdisjoint("=+/")
    return url.scheme, url.netloc, url.path, query


class GivenKeys(CredentialProvider):
    def __init__(self, keys):
        self.keys = keys

    def load(self):
        return Credentials(*self.keys)


def signed_by_aws(keys, moment, monkeypatch):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.strptime(moment, "%Y%m%dT%H%M%SZ"))
    token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(REGION, GivenKeys(keys))
    return token


def give_keys(alluvium, has_session):
    keys = ["AKID" + secrets.token_hex(8).upper(), secrets.token_urlsafe(30)]
    keys += [secrets.token_hex(8) + "/a+b=="] if has_session else []
    alluvium.variables.update(
        zip(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], keys, strict=False), AWS_REGION=REGION
    )
    return keys


@pytest.mark.parametrize("has_session", [False, True], ids=["keys", "session"])
def test_the_token_for_msk_is_the_one_that_aws_signs(alluvium, kafka_server, broker, disk, monkeypatch, has_session):
    keys, sent = give_keys(alluvium, has_session), []

    def exchange(message):
        """Apache Kafka cannot check IAM, so it is given a token that it can check."""
        sent.append(login_fields(message)["auth"].removeprefix("Bearer "))
        return message.replace(sent[-1].encode(), kafka_server.issuer.token().encode())

    with gateway(kafka_server.addresses["sasl"]) as front:
        front.on_login = exchange
        client = kafka_server.client("sasl", {"sasl.mechanism": "AWS_MSK_IAM"}) | {"bootstrap_servers": front.address}
        definition, _, target = relay(client, broker, disk)
        alluvium.run(definition)

    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2]
    for ours in map(presigned, set(sent)):
        assert ours == presigned(signed_by_aws(keys, ours[3]["X-Amz-Date"], monkeypatch))


def test_msk_is_reached_over_tls_unless_told_otherwise(alluvium, kafka_server, broker, disk):
    give_keys(alluvium, has_session=False)
    client = kafka_server.client("sasl_tls", {"sasl.mechanism": "AWS_MSK_IAM"})
    del client["options"]["security.protocol"]

    result = alluvium.attempt(one_row_through("source", client, broker, disk)[0])

    # The broker has read the token, which it cannot check, so TLS and SASL were both in use.
    assert result.returncode == 1, result.stderr
    assert "invalid_token" in result.stderr


def test_msk_asks_for_a_region_that_the_brokers_name_lacks(alluvium, kafka_server, broker, disk):
    give_keys(alluvium, has_session=False)
    del alluvium.variables["AWS_REGION"]
    client = kafka_server.client("sasl_tls", {"sasl.mechanism": "AWS_MSK_IAM"})

    result = alluvium.attempt(one_row_through("source", client, broker, disk)[0])

    assert result.returncode in (1, 2), result.stderr
    assert "AWS_REGION" in result.stderr
