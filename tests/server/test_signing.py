"""`--sign aws`: what is signed, and who may spend the proxy's role."""

import asyncio
import json

import anthropic
import pytest

from tests.support import aws
from tests.support.cloud_clients import CLIENTS
from tests.support.providers_clouds import PROFILE_ARN, AnthropicOnAws, Bedrock, Mantle
from tests.support.proxy import FakeUpstream
from trimtab.cli.main import main
from trimtab.policy.teams import hash_key
from trimtab.upstream import signing
from trimtab.upstream.signing import Credentials, Scope, scope_of_host

pytestmark = pytest.mark.usefixtures("aws_env")

HELLO = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}
INVOKE, BODY = "/model/eu.anthropic.claude-opus-4-8/invoke", HELLO | {"anthropic_version": "bedrock-2023-05-31"}
KEYED = f"api_keys_sha256: [{hash_key('team-key')}]"


@pytest.fixture
async def bedrock():
    async with Bedrock().running() as provider:
        yield provider


@pytest.mark.parametrize("model", ["eu.anthropic.claude-sonnet-4-5-20250929-v1:0", PROFILE_ARN])
async def test_a_clients_signature_is_replaced(start, bedrock, model):
    proxy = await start(upstream=bedrock, sign="aws")
    async with anthropic.AsyncAnthropicBedrock(base_url=proxy.url, **CLIENTS) as client:
        assert (await client.messages.create(model=model, **HELLO)).content[-1].text == "ok"
    assert bedrock.turned_away == []


async def test_the_stand_in_refuses_a_wrong_signature(start, bedrock, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    response = await (await start(upstream=bedrock, sign="aws")).client.post(INVOKE, json=BODY)
    assert (response.status_code, "does not match" in response.text) == (403, True)


async def test_a_gateway_is_signed_for_the_service_that_the_client_named(start):
    async with Mantle().running() as mantle, AnthropicOnAws().running() as platform:
        url = (await start(upstream=mantle, sign="aws")).url
        async with anthropic.AsyncAnthropicBedrockMantle(base_url=f"{url}/anthropic", **CLIENTS) as client:
            await client.messages.create(model="anthropic.claude-opus-4-8", **HELLO)
        url = (await start(upstream=platform, sign="aws")).url
        async with anthropic.AsyncAnthropicAWS(base_url=url, workspace_id="w", **CLIENTS) as client:
            await client.messages.create(model="claude-opus-4-8", **HELLO)
    assert (len(mantle.answered), len(platform.answered), mantle.turned_away + platform.turned_away) == (1, 1, [])


async def test_a_client_cannot_choose_another_service(start, bedrock):
    proxy = await start(upstream=bedrock, sign="aws")
    headers = {"authorization": "AWS4-HMAC-SHA256 Credential=A/20260101/us-east-1/sts/aws4_request, Signature=0"}
    assert (await proxy.client.post(INVOKE, json=BODY, headers=headers)).status_code == 200


async def test_passed_routes_are_signed_whole(start, bedrock, monkeypatch):
    async def parts():
        yield b"one, "
        yield b"two"

    proxy = await start(upstream=bedrock, sign="aws")
    await proxy.client.get("/inference-profiles?type=SYSTEM_DEFINED&arn=a:b%2Fc&empty")
    headers = [("x-amzn-bedrock-trace", "A"), ("x-amzn-bedrock-trace", "b  c")]
    await proxy.client.post("/guardrail/a%3Ab/apply", content=parts(), headers=headers)
    assert (bedrock.turned_away, [seen.body for seen in bedrock.others]) == ([], [b"", b"one, two"])
    monkeypatch.setattr(signing, "MAX_BODY_BYTES", 5)
    assert (await proxy.client.post("/guardrail/g/apply", content=parts())).status_code == 413


async def test_without_the_flag_a_bearer_key_passes_and_a_signature_is_refused(start, bedrock, monkeypatch):
    proxy = await start(upstream=bedrock)
    async with anthropic.AsyncAnthropicBedrock(base_url=proxy.url, **CLIENTS) as client:
        with pytest.raises(anthropic.BadRequestError, match="--sign aws"):
            await client.messages.create(model="claude-opus-4-8", **HELLO)
    assert bedrock.turned_away == []
    response = await proxy.client.post(INVOKE, json=BODY, headers={"authorization": f"Bearer {aws.BEARER}"})
    assert response.status_code == 200


async def test_a_run_signs_only_what_came_signed(start, bedrock):
    proxy = await start(upstream=bedrock, signs_again=True)
    async with anthropic.AsyncAnthropicBedrock(base_url=proxy.url, **CLIENTS) as client:
        await client.messages.create(model="claude-opus-4-8", **HELLO)
    assert bedrock.turned_away == []
    assert (await proxy.client.post(INVOKE, json=BODY)).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:3000"},
        {"sec-fetch-site": "cross-site"},
        {"host": "printer.local:11435"},
        {"x-forwarded-for": "192.0.2.1"},
    ],
)
async def test_on_loopback_only_this_machines_programs_spend_the_role(start, bedrock, headers):
    proxy = await start(upstream=bedrock, sign="aws", teams={"web": KEYED})
    assert (await proxy.client.post(INVOKE, json=BODY, headers=headers)).status_code == 403
    assert (await proxy.client.get("/async-invoke", headers=headers)).status_code == 403
    assert bedrock.prompts + bedrock.others == []
    for admitted in ({"sec-fetch-mode": "cors"}, headers | {"authorization": "Bearer team-key"}):
        assert (await proxy.client.post(INVOKE, json=BODY, headers=admitted)).status_code == 200


async def test_beyond_loopback_only_a_teams_key_spends_the_role_and_it_stays_here(start, bedrock):
    proxy = await start(KEYED, teams={"added-later": ""}, upstream=bedrock, sign="aws", host="0.0.0.0")
    assert (await proxy.client.post(INVOKE, json=BODY)).status_code == 401
    assert (await proxy.client.post(f"/t/added-later{INVOKE}", json=BODY)).status_code == 403
    assert (await proxy.client.post(INVOKE, json=BODY, headers={"x-api-key": "team-key"})).status_code == 200
    assert "team-key" not in json.dumps([dict(seen.headers) for seen in bedrock.prompts + bedrock.others])


async def test_another_providers_upstream_keeps_its_key_and_sees_no_token(start, bedrock):
    async with FakeUpstream().running() as other:
        proxy = await start(upstream=bedrock, sign="aws", teams={"other": f"upstream: {other.url}"})
        await proxy.chat(HELLO["messages"], team="other", headers={"authorization": "Bearer theirs"})
    assert other.last.headers["authorization"] == "Bearer theirs"
    assert not any("x-amz-security-token" in seen.headers for seen in other.prompts + other.others)


def test_it_does_not_start_open_to_all_or_without_credentials(tmp_path, capsys, monkeypatch):
    (tmp_path / "locked.yaml").write_text(KEYED)
    flags = ["serve", "--sign", "aws", "--policies", str(tmp_path), "--store", f"sqlite:///{tmp_path}/s.db"]
    monkeypatch.setattr("trimtab.cli.serve.configure_logging", lambda *_: None)
    assert main([*flags, "--host", "0.0.0.0"]) == 1
    assert capsys.readouterr().err.endswith("It is missing for: default\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert main(flags) == 1
    assert "no AWS credentials were found" in capsys.readouterr().err
    monkeypatch.setattr(signing, "find_spec", lambda name: None)
    assert main(flags) == 1
    assert "pip install 'trimtab[aws]'" in capsys.readouterr().err


async def test_credentials_are_read_again_after_a_login(monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setattr(signing, "CREDENTIALS_SECONDS", 0)
    credentials = Credentials()
    with pytest.raises(signing.SigningError):
        await credentials.current()
    for key in ("FIRST", "SECOND"):
        (tmp_path / "aws").write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n")
        found = await asyncio.gather(credentials.current(), credentials.current())
        assert [identity.credentials.access_key for identity in found] == [key, key]


@pytest.mark.parametrize(
    ("host", "scope"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", Scope("us-east-1", "bedrock")),
        ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com", Scope("us-gov-west-1", "bedrock")),
        ("vpce-0a1b-c2.bedrock-runtime.eu-west-1.vpce.amazonaws.com", Scope("eu-west-1", "bedrock")),
        ("bedrock.eu-west-1.amazonaws.com", Scope("eu-west-1", "bedrock")),
        ("bedrock-mantle.us-west-2.api.aws", Scope("us-west-2", "bedrock-mantle")),
        ("aws-external-anthropic.us-west-2.api.aws", Scope("us-west-2", "aws-external-anthropic")),
        ("bedrock-runtime.us-east-1.amazonaws.com.example.org", None),
        ("bedrock.s3.amazonaws.com", None),
    ],
)
def test_a_host_of_awss_names_the_scope(host, scope):
    assert scope_of_host(host) == scope
