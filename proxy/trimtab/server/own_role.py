"""Who may spend the proxy's own AWS role, and on which upstreams."""

from urllib.parse import urlsplit

from trimtab.dialects.base import ProxyError
from trimtab.errors import UserError
from trimtab.policy.teams import Teams
from trimtab.server.config import Config, is_loopback
from trimtab.upstream.address import Address
from trimtab.upstream.signing import Credentials, Signer, is_signature, scope_of_host

# Browsers set these and no page can unset them. Node's `fetch` sends only `sec-fetch-mode`.
_OF_A_BROWSER = (b"origin", b"referer", b"sec-fetch-site")
_OF_A_RELAY = (b"forwarded", b"x-forwarded-for", b"x-real-ip")


def signer_for(url: str, config: Config, credentials: Credentials) -> Signer | None:
    """A policy may name an upstream that is not AWS's. It keeps its callers' keys, and never sees the role's token."""
    if not config.sign and not config.signs_again:
        return None
    is_aws = url == config.upstream or scope_of_host(urlsplit(Address.parse(url).origin).hostname or "") is not None
    return Signer(credentials, always=bool(config.sign) and is_aws)


def keyless_teams(teams: Teams) -> list[str]:
    return [name for name in teams.names if (team := teams.get(name)) and not team.policy.api_keys_sha256]


def check_may_start(config: Config, teams: Teams) -> None:
    if config.sign and not config.is_loopback and (keyless := keyless_teams(teams)):
        raise UserError(
            f"with --sign {config.sign}, anyone who can connect would spend this proxy's AWS role. Beyond loopback, "
            f"set api_keys_sha256 in the policy of every team. It is missing for: {', '.join(keyless)}"
        )


def check_may_spend(config: Config, headers: dict[bytes, bytes], has_team_key: bool) -> None:
    """Raises unless this request may go upstream. A policy can lose its keys after the start."""
    came_signed = is_signature(headers.get(b"authorization", b""))
    if came_signed and not config.sign and not config.signs_again:
        raise ProxyError(
            400,
            "signed_request",
            "An AWS signature cannot pass through a proxy, since it covers the host and the body. Start trimtab with "
            "--sign aws, or send a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK).",
        )
    if has_team_key or not (config.sign or came_signed):
        return
    if not config.is_loopback:
        raise ProxyError(
            403, "key_required", "This proxy signs with its own AWS role, so a team needs api_keys_sha256."
        )
    if any(name in headers for name in _OF_A_BROWSER + _OF_A_RELAY) or not _names_loopback(headers.get(b"host", b"")):
        raise ProxyError(
            403,
            "forbidden_caller",
            "This proxy signs with its own AWS role. Without a team's key it serves only this machine's programs, at "
            "localhost or a loopback address, and no web page.",
        )


def _names_loopback(host: bytes) -> bool:
    """A page can make any other name resolve to us, and its own GETs then carry no Origin."""
    text = host.decode("latin-1")
    return is_loopback(text.partition("]")[0] if text.startswith("[") else text.partition(":")[0])
