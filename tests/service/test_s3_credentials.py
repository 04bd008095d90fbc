"""The AWS SDK's chain of credentials. MinIO checks the keys, and a mock plays STS, SSO and a container's agent."""

import hashlib
import json
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from aws import signer
from processes import PATIENCE, wait_for
from product import stream
from s3 import REGION, Reply, tapped

ROLE = "arn:aws:iam::123456789012:role/loader"


def in_an_hour():
    return (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Issuer:
    """Hands out temporary keys that MinIO accepts, in the answer that each service gives."""

    def __init__(self, keys):
        self.key, self.secret, self.token = (keys[part] for part in ["AccessKeyId", "SecretAccessKey", "SessionToken"])
        self.expiry = in_an_hour()

    def as_json(self, token="Token"):
        keys = {"AccessKeyId": self.key, "SecretAccessKey": self.secret, token: self.token}
        return json.dumps({"Version": 1, "Code": "Success", "Expiration": self.expiry, **keys})

    def __call__(self, request, forward):
        if action := form(request).get("Action"):
            keys = {"AccessKeyId": self.key, "SecretAccessKey": self.secret, "SessionToken": self.token}
            fields = "".join(
                f"<{name}>{value}</{name}>" for name, value in (keys | {"Expiration": self.expiry}).items()
            )
            result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
            return Reply(200, f"<{action}Response>{result}</{action}Response>".encode())
        expiry = int(datetime.fromisoformat(self.expiry).timestamp() * 1000)
        keys = {"accessKeyId": self.key, "secretAccessKey": self.secret, "sessionToken": self.token}
        answers = {
            "/federation/credentials": json.dumps({"roleCredentials": keys | {"expiration": expiry}}),
            "/container": self.as_json(),
        }
        if request.path not in answers:
            return Reply(404)
        return Reply(200, answers[request.path].encode())


def form(request):
    return dict(parse_qsl(request.body.decode()))


@pytest.fixture(scope="module")
def temporary_keys(minio_server):
    return minio_server.temporary_keys()


@pytest.fixture
def s3(minio_server):
    with tapped(minio_server) as tap:
        yield tap


@pytest.fixture
def issuer(temporary_keys):
    return Issuer(temporary_keys)


@pytest.fixture
def services(alluvium, bucket, minio_server, s3, issuer):
    """The binary has no keys and an empty home folder. Whatever it asks for keys is this mock."""
    with tapped(minio_server) as mock, mock.answering(issuer):
        alluvium.variables = {
            "HOME": str(alluvium.folder),
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": s3.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": mock.url,
            **{f"AWS_ENDPOINT_URL_{service}": mock.url for service in ["STS", "SSO", "SSO_OIDC", "SIGNIN"]},
        }
        bucket.write("in/a.csv", "id\n1\n")
        yield mock


def write(alluvium, name, text):
    path = alluvium.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(line.strip() for line in text.splitlines()))
    return str(path)


def key_lines(key, secret):
    return f"aws_access_key_id = {key}\naws_secret_access_key = {secret}"


def attempt(alluvium, bucket, **variables):
    return alluvium("ingest", bucket.url("in"), bucket.url("table"), **variables)


def load(alluvium, bucket, **variables):
    result = attempt(alluvium, bucket, **variables)
    assert result.returncode == 0, result.stderr
    assert bucket.rows() == Counter([(1,)])


def refusal(alluvium, bucket, **variables):
    result = attempt(alluvium, bucket, **variables)
    assert result.returncode == 1, result.stderr
    [line] = result.stderr.splitlines()
    assert bucket.names() == ["in/a.csv"]
    return line


def keys_used(s3):
    return {signer(request)[0] for request in s3.requests}


def test_the_default_profile_gives_the_keys(alluvium, bucket, minio_server, services):
    write(alluvium, ".aws/credentials", f"[default]\n{key_lines(minio_server.key, minio_server.secret)}")

    load(alluvium, bucket)

    assert services.requests == []


def test_a_named_profile_gives_the_keys_and_the_region(alluvium, bucket, minio_server, services, s3):
    profiles = f"[default]\n{key_lines('wrong', 'wrong')}\n[work]\n{key_lines(minio_server.key, minio_server.secret)}"
    write(alluvium, ".aws/credentials", profiles)
    write(alluvium, ".aws/config", "[profile work]\nregion = eu-west-2")
    del alluvium.variables["AWS_REGION"]

    load(alluvium, bucket, AWS_PROFILE="work")

    assert set(map(signer, s3.requests)) == {(minio_server.key, "eu-west-2", "s3")}


def test_keys_in_the_environment_win_over_the_profile(alluvium, bucket, minio_server, services):
    write(alluvium, ".aws/credentials", f"[default]\n{key_lines('wrong', 'wrong')}")

    load(alluvium, bucket, AWS_ACCESS_KEY_ID=minio_server.key, AWS_SECRET_ACCESS_KEY=minio_server.secret)


def test_a_credential_process_is_run_once(alluvium, bucket, services, issuer):
    calls = alluvium.folder / "calls"
    script = f"open({str(calls)!r}, 'a').write('x')\nprint({issuer.as_json('SessionToken')!r})"
    write(
        alluvium,
        ".aws/config",
        f"[default]\ncredential_process = {sys.executable} {write(alluvium, 'keys.py', script)}",
    )

    load(alluvium, bucket)

    assert calls.read_text() == "x"


def test_a_role_is_assumed_once_with_the_keys_of_its_source_profile(alluvium, bucket, services, s3, issuer):
    write(alluvium, ".aws/credentials", f"[me]\n{key_lines('my-key', 'my-secret')}")
    write(alluvium, ".aws/config", f"[profile loader]\nrole_arn = {ROLE}\nsource_profile = me\nexternal_id = agreed")

    load(alluvium, bucket, AWS_PROFILE="loader")

    [request] = services.requests
    assert form(request).items() >= {"Action": "AssumeRole", "RoleArn": ROLE, "ExternalId": "agreed"}.items()
    assert signer(request) == ("my-key", REGION, "sts")
    assert keys_used(s3) == {issuer.key}


def test_a_web_identity_is_exchanged_for_keys(alluvium, bucket, services):
    load(alluvium, bucket, AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=write(alluvium, "token", "of-the-pod"))

    [request] = services.requests
    expected = {"Action": "AssumeRoleWithWebIdentity", "RoleArn": ROLE, "WebIdentityToken": "of-the-pod"}
    assert form(request).items() >= expected.items()


def log_in(alluvium, expiry):
    """Leaves what `aws configure sso` and `aws sso login` do."""
    profile = "[default]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = Loader"
    session = f"[sso-session work]\nsso_region = {REGION}\nsso_start_url = {alluvium.variables['AWS_ENDPOINT_URL_SSO']}"
    write(alluvium, ".aws/config", f"{profile}\n{session}")
    token = json.dumps({"accessToken": "of-the-login", "expiresAt": expiry})
    write(alluvium, f".aws/sso/cache/{hashlib.sha1(b'work').hexdigest()}.json", token)


def test_an_sso_login_gives_the_keys(alluvium, bucket, services):
    log_in(alluvium, in_an_hour())

    load(alluvium, bucket)

    [request] = services.requests
    assert request.query == {"account_id": "123456789012", "role_name": "Loader"}
    assert request.headers["x-amz-sso_bearer_token"] == "of-the-login"


def test_an_expired_sso_login_is_named(alluvium, bucket, services):
    log_in(alluvium, "2020-01-01T00:00:00Z")

    line = refusal(alluvium, bucket)

    assert "SSO" in line
    assert "expired" in line
    assert "of-the-login" not in line


def test_a_container_gets_its_keys_from_its_agent(alluvium, bucket, services):
    token = write(alluvium, "token", "of-the-pod")

    load(
        alluvium,
        bucket,
        AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{services.url}/container",
        AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=token,
    )

    assert {request.headers["authorization"] for request in services.requests} == {"of-the-pod"}


def test_with_the_metadata_service_disabled_nothing_is_asked(alluvium, bucket, services, s3):
    del alluvium.variables["AWS_REGION"]

    line = refusal(alluvium, bucket)

    assert "no credentials" in line
    assert "AWS_ACCESS_KEY_ID" in line
    assert services.requests + s3.requests == []


def test_a_profile_that_does_not_exist_is_named(alluvium, bucket, minio_server, services):
    write(alluvium, ".aws/credentials", f"[default]\n{key_lines(minio_server.key, minio_server.secret)}")

    assert "mistyped" in refusal(alluvium, bucket, AWS_PROFILE="mistyped")


def test_a_role_that_cannot_be_assumed_gives_the_reason_and_no_secret(alluvium, bucket, services):
    error = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not trusted</Message></Error></ErrorResponse>"
    services.respond = lambda request, forward: Reply(403, error.encode())

    line = refusal(alluvium, bucket, AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=write(alluvium, "t", "of-the-pod"))

    assert "not trusted" in line
    assert "of-the-pod" not in line


def test_keys_are_renewed_before_they_expire(alluvium, bucket, minio_server, services, s3, issuer):
    # The keys outlast the test's patience, so only an early renewal ends the wait.
    issuer.expiry = (datetime.now(UTC) + timedelta(seconds=2 * PATIENCE)).strftime("%Y-%m-%dT%H:%M:%SZ")
    alluvium.variables.update(
        AWS_ROLE_ARN=ROLE,
        AWS_WEB_IDENTITY_TOKEN_FILE=write(alluvium, "token", "first"),
        ALLUVIUM_ALLOWED_LOCATIONS=bucket.url(""),
    )
    with alluvium.serve() as daemon:
        daemon.create(stream(bucket.url("in"), bucket.url("table"), files={"poll_interval": "100ms"}, trigger="asap"))
        wait_for(lambda: issuer.key in keys_used(s3), "the first keys")

        write(alluvium, "token", "second")
        services.respond = renewed = Issuer(minio_server.temporary_keys())

        wait_for(lambda: renewed.key in keys_used(s3), "the new keys")
    assert form(services.requests[-1])["WebIdentityToken"] == "second"


def test_a_storage_profile_without_keys_takes_none_from_the_chain(alluvium, bucket, minio_server, services, s3):
    write(alluvium, ".aws/credentials", f"[default]\n{key_lines(minio_server.key, minio_server.secret)}")
    options = f'options = {{ metadata_endpoint = "{services.url}" }}'
    settings = write(alluvium, "settings.toml", f'[storage.lake]\nendpoint = "{s3.url}"\n{options}')
    definition = stream(bucket.url("in"), bucket.url("table"), storage="lake")

    result = alluvium("run", alluvium.save(definition), "--config", settings)

    assert "no credentials" in result.stderr
    assert services.requests + s3.requests == []


@pytest.mark.parametrize("value", ["requester", "true"])
def test_a_requester_who_pays_says_so_in_every_request(alluvium, bucket, s3, value):
    bucket.write("in/a.csv", "id\n1\n")
    definition = stream(bucket.url("in"), bucket.url("table"), files={"clean_source": "delete"})

    alluvium.run(definition, AWS_ENDPOINT_URL=s3.url, AWS_REQUEST_PAYER=value)

    assert "in/a.csv" not in bucket.names()
    assert [each.target for each in s3.requests if each.headers.get("x-amz-request-payer") != "requester"] == []
