"""Whether this machine has credentials for a bucket.

A cloud client with none asks the machine's metadata service, which on a laptop only ends in a timeout.
"""

from collections.abc import Mapping
from pathlib import Path

_VARIABLES = {
    "s3": ("AWS_SECRET_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "gs": (
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"),
        *("GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    ),
    "az": (
        *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN"),
        *("AZURE_STORAGE_TOKEN", "AZURE_CLIENT_SECRET", "AZURE_STORAGE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE"),
    ),
}
# Without its companion, the client passes over a variable.
_COMPANIONS = {
    "AWS_SECRET_ACCESS_KEY": "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "AWS_ROLE_ARN",
    "AZURE_CLIENT_SECRET": "AZURE_TENANT_ID",
    "AZURE_STORAGE_CLIENT_SECRET": "AZURE_STORAGE_TENANT_ID",
    "AZURE_FEDERATED_TOKEN_FILE": "AZURE_TENANT_ID",
}
_GCLOUD_LOGIN = ".config/gcloud/application_default_credentials.json"


def is_bucket(uri: str) -> bool:
    return uri.startswith(tuple(f"{scheme}://" for scheme in _VARIABLES))


def has_credentials(uri: str, env: Mapping[str, str]) -> bool:
    scheme = uri.partition("://")[0]
    if scheme == "gs" and "HOME" in env and Path(env["HOME"], _GCLOUD_LOGIN).is_file():
        return True
    if scheme == "s3" and env.get("AWS_SKIP_SIGNATURE", "").lower() == "true":
        return True
    return any(env.get(name) and env.get(_COMPANIONS.get(name, name)) for name in _VARIABLES.get(scheme, ()))
