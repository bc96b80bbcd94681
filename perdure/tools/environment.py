"""The environment of the programs that tools start: the user's own, without perdure's secrets."""

import re

from perdure.settings.schema import Settings

_SECRET_NAME = re.compile(
    r".*_API_KEY"
    r"|PERDURE_(.*_)?(TOKEN|SECRET|KEYS?|DATABASE_URL)"
    r"|(OPENAI|ANTHROPIC|AZURE_OPENAI)_.*(KEY|TOKEN|SECRET|HEADERS)"
    r"|TEMPORAL_(TLS_.*|GRPC_META_.*|CODEC_AUTH)"
    r"|OTEL_EXPORTER_.*HEADERS",
    re.IGNORECASE,
)
# A shorter value is a placeholder, such as "none", that other variables may share by chance.
_SHORTEST_SECRET = 12


def without_secrets(settings: Settings) -> dict[str, str]:
    hidden = secret_names(settings)
    return {name: value for name, value in settings.environ.items() if name not in hidden}


def secret_names(settings: Settings) -> set[str]:
    """The variables that are set and hold a secret, under its usual name or any other."""
    environ, named, passed = settings.environ, _named_in(settings), set(settings.pass_env)
    names = {name for name in environ if name in named or _SECRET_NAME.fullmatch(name)} - passed
    values = {environ[name] for name in names if len(environ[name]) >= _SHORTEST_SECRET}
    return (names | {name for name, value in environ.items() if value in values}) - passed


def secret_values(settings: Settings) -> set[str]:
    values = {settings.environ[name] for name in secret_names(settings)}
    return {value for value in values if len(value) >= _SHORTEST_SECRET}


def _named_in(settings: Settings) -> set[str]:
    names = [provider.api_key_env for provider in settings.providers.values()]
    names += [server.token_env for server in settings.mcp.values()]
    if settings.webhook:
        names += [settings.webhook.secret_env, settings.webhook.url_env]
    if settings.database_url:
        names.append("PGPASSWORD")
    return {name for name in names if name}
