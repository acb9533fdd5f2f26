"""Which Azure a section means, and as whom it is called."""

import contextlib
import gc
import hashlib
import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialyard.errors import InputError
from trialyard.services.base import ServiceError
from trialyard.services.calls import TIMEOUT_S
from trialyard.spec.sections.aml import AmlSection

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

# Each cloud's authority and Studio. The SDK knows the rest.
_CLOUDS = {
    "AzureCloud": ("https://login.microsoftonline.com", "https://ml.azure.com"),
    "AzureUSGovernment": ("https://login.microsoftonline.us", "https://ml.azure.us"),
    "AzureChinaCloud": ("https://login.chinacloudapi.cn", "https://studio.ml.azure.cn"),
}
# `call` does the repeating.
TRANSPORT: dict[str, Any] = {"retry_total": 0, "connection_timeout": TIMEOUT_S, "read_timeout": TIMEOUT_S}


def check_installed() -> None:
    """Looks for the SDK without importing it, which takes seconds."""
    try:
        found = all(importlib.util.find_spec(name) for name in ("azure.ai.ml", "azure.identity"))
    except ImportError:
        found = False
    if not found:
        raise InputError("Azure ML needs its client. Install it: pip install 'azure-ai-ml>=1.35' azure-identity")


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Goes around the SDK's import."""
    # Otherwise it would print each error, which we explain, and warnings about its own code.
    warnings.filterwarnings("ignore", module=r"azure\.ai\.ml|marshmallow")
    for name in ("azure", "msal"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    if "azure.ai.ml" in sys.modules:
        yield
        return
    # A parent process's SDK may have left the name of a cloud that only it knows.
    os.environ.pop("AZUREML_CURRENT_CLOUD", None)
    # The import makes many objects, which all stay. Searching them for garbage would take a quarter of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def studio(section: AmlSection) -> str:
    return section.endpoints.studio.rstrip("/") if section.endpoints else _CLOUDS[section.cloud][1]


def credential_files() -> list[Path]:
    """What the credential chain may read, and so must not be uploaded with the code."""
    names = ("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE", "AZURE_CONFIG_DIR")
    return [Path(os.path.expanduser("~/.azure")), *(Path(os.environ[name]) for name in names if os.environ.get(name))]


class Login:
    def __init__(self, section: AmlSection) -> None:
        self._section = section
        self._secret = section.client_secret.reveal() if section.client_secret else None

    @property
    def advice(self) -> str:
        if self._secret is not None:
            return "Check tenantId, clientId and clientSecret."
        return "Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."

    def credential(self) -> "TokenCredential":
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        section, options = self._section, dict(TRANSPORT)
        if section.endpoints:  # Discovery would ask the public cloud.
            options |= {"authority": section.endpoints.authority, "disable_instance_discovery": True}
        elif section.cloud != "AzureCloud":
            options["authority"] = _CLOUDS[section.cloud][0]
        if self._secret is None:
            try:  # With our time-out, every laptop would wait that long for a managed identity.
                return DefaultAzureCredential(**{key: value for key, value in options.items() if key not in TRANSPORT})
            except (ValueError, TypeError, OSError) as error:
                problem = f"cannot log in to Azure: {str(error).rstrip('.')}. Check the AZURE_... variables."
                raise ServiceError(problem, permanent=True) from None
        return ClientSecretCredential(str(section.tenant_id), str(section.client_id), self._secret, **options)

    def cloud(self) -> dict[str, Any]:
        """As MLClient takes it."""
        if not (endpoints := self._section.endpoints):
            return {"cloud": self._section.cloud}
        metadata = dict.fromkeys(("azure_portal", "aml_resource_id", "registry_discovery_endpoint"), endpoints.studio)
        metadata |= {"resource_manager": endpoints.resource_manager, "active_directory": endpoints.authority}
        name = hashlib.sha256(repr(metadata).encode()).hexdigest()[:12]  # The SDK never forgets a cloud's name.
        return {"cloud": f"cloud-{name}", "cloud_metadata": metadata | {"storage_endpoint": ""}}
