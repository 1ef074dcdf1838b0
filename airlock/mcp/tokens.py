"""Bearer tokens, and the callers that they stand for. `docs/proxy.md` gives the file's format."""

from __future__ import annotations

import os
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

import jwt
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from airlock import telemetry
from airlock.core.context import AirlockContext
from airlock.core.errors import SetupError
from airlock.policy.document import Mistake, Mistakes, line_of, read_document

_SHORTEST_TOKEN = 16
_SHORTEST_SECRET = 32  # RFC 7518, section 3.2
_LEEWAY = 30
_SHARED = ["HS256", "HS384", "HS512"]
_PUBLIC = [
    *(f"{family}{size}" for family in ("RS", "PS", "ES") for size in (256, 384, 512)),
    "EdDSA",
]

_Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Static(_Section):
    env: str | None = None
    sha256: str | None = Field(None, pattern="^[0-9a-fA-F]{64}$")
    user: str = Field(min_length=1)
    roles: _Names = []
    workspace: str | None = None
    agent: str | None = None


class _Claims(_Section):
    user: str = "sub"
    roles: str = "roles"
    workspace: str | None = None
    agent: str | None = None


class _Jwt(_Section):
    issuer: str
    audience: str
    jwks_url: str | None = Field(None, pattern=r"^(https://|http://(localhost|127\.0\.0\.1)[:/])")
    key_file: str | None = None
    secret_env: str | None = None
    claims: _Claims = _Claims()


class _File(_Section):
    version: Literal[1]
    tokens: list[_Static] = []
    jwt: _Jwt | None = None


class Tokens:
    """Reading the file takes its secrets out of the environment, which children would inherit."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._secrets: dict[str, str] = {}
        self.reload()

    def reload(self) -> None:
        """If the file is broken, raise and keep the old tokens."""
        settings = _read(self._file)
        static = {
            self._digest(each): AirlockContext(
                each.agent, each.user, each.workspace, None, each.roles
            )
            for each in settings.tokens
        }
        if len(static) < len(settings.tokens):
            raise SetupError(f"{self._file}: two entries have the same token.")
        key: Any = self._key(settings.jwt) if settings.jwt else None
        self._static, self._jwt, self._jwt_key = static, settings.jwt, key
        self.roles = [role for each in settings.tokens for role in each.roles]
        self.issuer = settings.jwt.issuer if settings.jwt else None
        self.blocking = isinstance(key, jwt.PyJWKClient)  # whether `caller` may fetch keys

    def caller(self, token: str) -> AirlockContext | None:
        """Who holds `token`, with no session; None if it is not valid."""
        # By digest, so that the time of the look-up says nothing about a token.
        if context := self._static.get(sha256(token.encode(errors="replace")).hexdigest()):
            return context
        return self._verify(self._jwt, token) if self._jwt else None

    def _verify(self, settings: _Jwt, token: str) -> AirlockContext | None:
        try:
            claims = jwt.decode(
                token,
                self._key_for(token),
                _SHARED if settings.secret_env else _PUBLIC,
                {"require": ["exp", "iss", "aud"]},
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_LEEWAY,
            )
        except (jwt.PyJWTError, ValueError) as error:
            telemetry.warn("token_refused", reason=type(error).__name__)
            return None
        names = settings.claims
        user, workspace, agent, roles = (
            _claim(claims, name) for name in (names.user, names.workspace, names.agent, names.roles)
        )
        roles = roles.split() if isinstance(roles, str) else roles or []
        ids = (user, workspace) if names.workspace else (user,)
        if type(roles) is not list or any(type(id) not in (str, int) or id == "" for id in ids):
            telemetry.warn(
                "token_refused", reason="Its user, workspace or roles claim is unusable."
            )
            return None
        return AirlockContext(agent, user, workspace, None, map(str, roles))

    def _key_for(self, token: str) -> jwt.Key | jwt.PyJWK:
        if isinstance(self._jwt_key, jwt.PyJWKClient):
            return self._jwt_key.get_signing_key_from_jwt(token)
        # It refuses an algorithm of another family than the key's.
        return jwt.Key.load(self._jwt_key, str(jwt.get_unverified_header(token).get("alg")))

    def _digest(self, entry: _Static) -> str:
        if (entry.env is None) == (entry.sha256 is None):
            raise SetupError(f"{self._file}: the token of {entry.user} needs env or else sha256.")
        if entry.sha256:
            return entry.sha256.lower()
        return sha256(self._secret(str(entry.env), _SHORTEST_TOKEN).encode()).hexdigest()

    def _key(self, settings: _Jwt) -> Any:
        if sum(map(bool, (settings.jwks_url, settings.key_file, settings.secret_env))) != 1:
            raise SetupError(f"{self._file}: jwt needs one of jwks_url, key_file and secret_env.")
        if settings.jwks_url:
            return jwt.PyJWKClient(settings.jwks_url, timeout=5)
        if settings.secret_env:
            return self._secret(settings.secret_env, _SHORTEST_SECRET)
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        path = Path(self._file).parent / str(settings.key_file)
        try:
            return load_pem_public_key(path.read_bytes())
        except ValueError:
            raise SetupError(f"{path} is not a public key in PEM form.") from None

    def _secret(self, variable: str, shortest: int) -> str:
        secret = os.environ.pop(variable, "").strip() or self._secrets.get(variable, "")
        if len(secret) < shortest:
            raise SetupError(
                f"{self._file}: the environment variable {variable} must hold a secret of at "
                f"least {shortest} characters."
            )
        self._secrets[variable] = secret
        return secret


def bearer(authorization: str | None) -> str:
    """The token in an `Authorization` header; empty if there is none."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _claim(claims: Any, name: str | None) -> Any:
    """By its whole name, which may be a URL, or else by a dotted path."""
    if name is None or name in claims:
        return claims.get(name)
    for part in name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims


def _read(file: str) -> _File:
    mistakes: list[Mistake] = []
    document = read_document(file, mistakes)
    if mistakes or document is None:
        raise Mistakes(mistakes)
    if isinstance(version := document.get("version"), int) and version > 1:
        raise SetupError(f"{file} has format {version}. Upgrade Airlock to use it.")
    try:
        settings = _File.model_validate(document)
    except ValidationError as error:
        raise Mistakes(
            Mistake(file, line_of(document, e["loc"]), f"{e['loc'][-1]}: {e['msg']}.")
            for e in error.errors()
        ) from None
    if not (settings.tokens or settings.jwt):
        raise SetupError(f"{file} has neither tokens nor jwt, so nobody could call.")
    return settings
