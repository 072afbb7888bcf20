"""Where credentials come from, and their renewal. Roles are lent by mocks on loopback."""

import json
import time
import urllib.parse

import pytest
from harness import eventually
from mock_server import MockServer, Reply, s3_error
from s3_server import KEY_ID, SECRET, profile_of
from storage_probe import PART, Failure

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
KEYS = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
WRONG_KEYS = "aws_access_key_id = wrong\naws_secret_access_key = wrong\n"
ROLE = "arn:aws:iam::123456789012:role/trainer"


@pytest.fixture
def aws(tmp_path):
    (folder := tmp_path / ".aws").mkdir()
    return folder


def expire(mock, lent):
    """Its refusal echoes the token, which no message may repeat."""
    token = lent["SessionToken"]
    refusal = s3_error(400, "ExpiredToken", f"The token {token} has expired.")
    mock.rule = lambda request: request.headers["x-amz-security-token"] == token and refusal


def signer(request):
    return request.headers["Authorization"].partition("Credential=")[2].partition("/")[0]


class Lender:
    """STS, a container's agent and the instance metadata service, lending MinIO's credentials."""

    def __init__(self, server, minio, folder):
        self.server = server
        self.minio = minio
        self.lent = []
        self.lifetime = 3600
        self.token_file = folder / "token"
        self.token_file.write_text("first+token/=\n")
        server.rule = self.answer
        self.variables = {
            "web identity": {
                "AWS_ENDPOINT_URL_STS": server.url,
                "AWS_ROLE_ARN": ROLE,
                "AWS_WEB_IDENTITY_TOKEN_FILE": self.token_file,
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{server.url}/container",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.token_file,
            },
            "instance": {
                "AWS_EC2_METADATA_DISABLED": None,
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url,
            },
        }

    def lend(self):
        self.lent.append(self.minio.temporary_credentials())
        expiry = time.strftime("%FT%TZ", time.gmtime(time.time() + self.lifetime))
        return self.lent[-1] | {"Expiration": expiry}

    def lend_as_json(self):
        fields = self.lend()
        fields["Token"] = fields.pop("SessionToken")
        return Reply(body=json.dumps(fields))

    def answer(self, request):
        token = self.token_file.read_text().strip()
        roles = "/latest/meta-data/iam/security-credentials/"
        if request.method == "POST":
            form = dict(urllib.parse.parse_qsl(request.body.decode()))
            asked = (form["Action"], form["RoleArn"], form["WebIdentityToken"])
            if asked != ("AssumeRoleWithWebIdentity", ROLE, token):
                error = f"<Code>AccessDenied</Code><Message>Not with {token}</Message>"
                return Reply(403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>")
            body = "".join(f"<{name}>{value}</{name}>" for name, value in self.lend().items())
            for name in ["Credentials", f"{asked[0]}Result", f"{asked[0]}Response"]:
                body = f"<{name}>{body}</{name}>"
            return Reply(body=body)
        if request.path == "/container" and request.headers["Authorization"] == token:
            return self.lend_as_json()
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return Reply(
                200 if request.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400, token
            )
        if request.headers["X-aws-ec2-metadata-token"] != token:
            return Reply(401)
        if request.path == roles:
            return Reply(body="trainer")
        return self.lend_as_json() if request.path == roles + "trainer" else Reply(404)


@pytest.fixture
def lender(minio, tmp_path):
    with MockServer() as server:
        yield Lender(server, minio, tmp_path)


def test_sources_are_tried_in_order(connect, mock, minio, lender, aws):
    variables = {name: value for kind in lender.variables.values() for name, value in kind.items()}
    in_file, in_config = minio.temporary_credentials(), minio.temporary_credentials()
    (aws / "credentials").write_text(profile_of(in_file))
    (aws / "config").write_text(profile_of(in_config))

    def used(**changes):
        variables.update(changes)
        connect(**variables).put("a")
        return signer(mock.requests[-1])

    assert used() == KEY_ID
    assert used(**NO_KEYS) == in_file["AccessKeyId"]
    assert used(AWS_SHARED_CREDENTIALS_FILE="~/none") == in_config["AccessKeyId"]
    assert lender.server.requests == []
    for unset, path in [
        ({"AWS_CONFIG_FILE": "~/none"}, "/"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": None}, "/container"),
        ({"AWS_CONTAINER_CREDENTIALS_FULL_URI": None}, "/security-credentials/trainer"),
    ]:
        assert used(**unset) == lender.lent[-1]["AccessKeyId"]
        assert lender.server.requests[-1].path.endswith(path)

    lender.server.requests.clear()
    with pytest.raises(Failure, match="^UNAVAILABLE.*no AWS credentials.*\nhint: set AWS_ACCESS"):
        used(AWS_EC2_METADATA_DISABLED="True")
    assert lender.server.requests == []


@pytest.mark.parametrize("host", ["0.0.0.0", "localhost@0.0.0.0"])
def test_a_containers_token_is_not_sent_in_the_clear_beyond_loopback(connect, lender, host):
    # Both would reach the lender.
    uri = lender.server.url.replace("127.0.0.1", host) + "/container"
    variables = lender.variables["container"] | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": uri}
    with pytest.raises(Failure, match="in the clear\nhint: in AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        connect(**NO_KEYS, **variables).put("a")
    assert lender.server.requests == []


def test_a_profile_gives_the_keys_and_the_region(connect, mock, aws):
    (aws / "credentials").write_text(f"[default]\n{WRONG_KEYS}[my lab]\n{KEYS}")
    (aws / "config").write_text("[default]\nregion=eu-west-1\n[profile my lab]\nregion=ap-south-1")
    mock.rule = lambda _: Reply(headers={"etag": "1"})
    connect(**NO_KEYS, AWS_PROFILE="my lab", AWS_REGION=None).put("a")
    assert f"Credential={KEY_ID}/" in mock.requests[0].headers["Authorization"]
    assert "/ap-south-1/s3/" in mock.requests[0].headers["Authorization"]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff[default]\n{KEYS}".replace("\n", "\r\n"),
        f"[default]\n{KEYS}".replace("\n", "\r"),
        f"# mine\n\n[ default ]\n; old\n{KEYS.replace('aws_', '  AWS_')}".strip(),
        f"[default] # mine\n{KEYS}".replace(KEY_ID, f"{KEY_ID} # from May"),
    ],
    ids=["windows", "cr", "indented", "comments"],
)
def test_a_file_is_read_as_people_save_it(connect, aws, minio, prefix, text):
    (aws / "credentials").write_bytes(text.encode())
    connect(**NO_KEYS).put("a")
    assert minio.keys(prefix) == [f"{prefix}/a"]


@pytest.mark.parametrize(
    ("text", "variables", "words"),
    [
        (f"[default]\n{SECRET.replace(':', '')}".encode(), {}, "credentials:2: this line cannot"),
        (KEYS.encode(), {}, "credentials:1: this line cannot be read"),
        (f"[default]\n{KEYS}".encode("utf-16"), {}, "is not UTF-8"),
        (b"[default]\naws_access_key_id = a", {}, "no secret access key in the AWS profile"),
        (f"[default]\n{KEYS}".replace(KEY_ID, '"a"').encode(), {}, "holds a quote"),
        (b"[default]\nlogin_session = a", {}, "has `login_session`, which Stoker does"),
        (b"[default]\ncredential_process = a", {}, "has `credential_process`, which Stoker does"),
        (f"[default]\n{KEYS}".encode(), {"AWS_PROFILE": "lab"}, "profile `lab` is neither in"),
        (b"", {"AWS_SECRET_ACCESS_KEY": SECRET}, r"no access key id in the AWS_\* variables"),
    ],
)
def test_unusable_credentials_are_explained(connect, mock, aws, text, variables, words):
    (aws / "credentials").write_bytes(text)
    with pytest.raises(Failure, match=words):
        connect(retries=0, **NO_KEYS | variables).put("a")
    assert mock.requests == []


def test_a_wrong_secret_is_explained(connect):
    with pytest.raises(Failure, match=r"^PERMISSION_DENIED.*credentials from the AWS_\* var"):
        connect(AWS_SECRET_ACCESS_KEY="wrong").put("a")


def test_c6_a_file_is_read_again_when_its_credentials_are_refused(connect, mock, minio, aws):
    (aws / "credentials").write_text(profile_of(first := minio.temporary_credentials()))
    store = connect(**NO_KEYS)
    store.put("a")

    expire(mock, first)
    with pytest.raises(
        Failure, match=r"^UNAVAILABLE.*\(ExpiredToken: The token \.\.\. has expired"
    ):
        store.put("b")
    (aws / "credentials").write_text(profile_of(minio.temporary_credentials()))
    store.put("b", b"caught up")
    assert store.get("b") == b"caught up"


@pytest.mark.parametrize("kind", ["web identity", "container", "instance"])
def test_c6_a_role_is_renewed_once_when_refused_in_mid_upload(connect, mock, lender, kind):
    store = connect(**NO_KEYS, **lender.variables[kind])
    store.put("a")
    lender.token_file.write_text("second")

    mock.once(lambda request: "uploads" in request.query, lambda _: expire(mock, lender.lent[0]))
    store.put("b", bytes(3 * PART))
    assert len(lender.lent) == 2
    assert store.call("size", key="b") == 3 * PART


def test_c6_a_role_is_renewed_before_it_expires_and_kept_if_that_fails(connect, mock, lender):
    lender.lifetime = 3
    store = connect(**NO_KEYS, **lender.variables["container"])
    store.put("a")
    lender.lifetime = 3600
    eventually(lambda: store.put("a") or len(lender.lent) == 2)
    assert signer(mock.requests[-1]) == lender.lent[1]["AccessKeyId"]

    lender.lifetime = 5
    store = connect(retries=0, **NO_KEYS, **lender.variables["container"])
    store.put("a")
    lender.server.rule = lambda _: Reply(500)
    lender.server.requests.clear()
    eventually(lambda: store.put("a") or lender.server.requests)


def test_a_role_that_is_not_lent_is_explained_without_its_token(connect, lender):
    variables = NO_KEYS | lender.variables["web identity"]
    with pytest.raises(Failure, match=r"^UNAVAILABLE.*assume the role other.*Not with \.\.\.$"):
        connect(retries=0, **variables | {"AWS_ROLE_ARN": "other"}).put("a")

    lender.token_file.unlink()
    with pytest.raises(Failure, match="^UNAVAILABLE.*cannot open .*/token"):
        connect(retries=0, **variables).get("a")

    lender.server.rule = lambda _: Reply(body="<html>")
    with pytest.raises(Failure, match="the answer for the instance's role holds no credentials"):
        connect(retries=0, **NO_KEYS, **lender.variables["instance"]).put("a")
