"""MLRun's `ds://<profile>/<model>` URLs."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlparse

import mlrun
from mlrun.datastore.datastore_profile import datastore_profile_read

from genai_serving.core.errors import ModelError, last_line
from genai_serving.core.settings import PROFILE_SCHEME

_ACCOUNT = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


@dataclass(frozen=True)
class Provider:
    """A model's URL with its provider's own scheme, and the secrets that its profile holds."""

    url: str
    secrets: dict[str, Any] = field(default_factory=dict, repr=False)


def provider_of(url: str) -> Provider:
    if not url.startswith(PROFILE_SCHEME):
        return Provider(url)
    try:
        profile = datastore_profile_read(url)
    except (mlrun.errors.MLRunBaseError, AttributeError) as error:  # the latter where there is no API
        raise ModelError(
            f"the profile of {url} is not found ({last_line(error)}): register it with "
            "project.register_datastore_profile, or for a mock server "
            "register_temporary_client_datastore_profile"
        ) from None
    secrets = profile.secrets() or {}
    if "OPENAI_API_KEY" in secrets:  # the function's own organisation goes with the function's own key
        secrets = dict.fromkeys(_ACCOUNT, "") | secrets
    return Provider(profile.url(urlparse(url).path), secrets)
