"""An experiment's folder in a datastore, and the signatures that open it. The account's key stays in this process."""

import base64
import datetime
import hmac
import json
import os
import ssl
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import certifi
from azure.storage.blob import BlobServiceClient, generate_container_sas

from trialyard.runner.jobs.azure_main import ticket_name
from trialyard.runner.transport.azure_storage import VERSION, BlobError, BlobStorage, Reply
from trialyard.services.aml.api import Api, AzureRefusal
from trialyard.services.aml.login import TRANSPORT
from trialyard.services.base import ServiceError
from trialyard.services.calls import call

PATIENCE_S = 20.0  # a channel is opened anew after that, and a release must not wait long for it
RENEWALS = 8  # within a signature's life, and at least one an hour
_SKEW = datetime.timedelta(minutes=15)  # between our clock and Azure's
_LONGEST = datetime.timedelta(days=7) - _SKEW  # that a delegation key can last
_RIGHTS = "racwdl"
_SIGNED = (  # what a delegated signature covers, in order
    "sp st se resource skoid sktid skt ske sks skv saoid suoid scid sip spr sv sr snapshot ses rscc rscd rsce rscl rsct"
)
_STEPS = {"PUT": "write a blob", "DELETE": "delete a blob"}


class Storage(BlobStorage):
    """The manager's side of the storage. It signs with the datastore's key if it can, and else in the login's name."""

    def __init__(self, api: Api, datastore: str, account_url: str | None, folder: str, lifetime_s: float) -> None:
        store = api.datastore(datastore)
        if not hasattr(store, "container_name"):
            raise ServiceError(f"the datastore {datastore} is no blob container. Name another.", permanent=True)
        self._api = api
        self._account, self._container = store.account_name, store.container_name
        self._account_url = (account_url or f"https://{self._account}.blob.{store.endpoint}").rstrip("/")
        self._lifetime_s = lifetime_s
        self._lock = threading.Lock()
        self._signed_at = 0.0
        self._key: str | None = None
        self.url = f"{self._account_url}/{self._container}"
        trusted = os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where()  # as for the SDK
        tls = ssl.create_default_context(**{"capath" if os.path.isdir(trusted) else "cafile": trusted})  # type: ignore[arg-type]
        super().__init__(self.url, folder, "", tls)
        if type(store.credentials).__name__ == "AccountKeyConfiguration":
            try:
                self._key = api.account_key(datastore)
                self.names("runners")
                return
            except (AzureRefusal, StorageRefusal) as error:
                if error.status != 403:
                    raise
            self._key, self._signed_at = None, 0.0  # we may not read the key, or the account takes none
        self.names("runners")

    @property
    def signed_with(self) -> str:
        return "the account's key" if self._key else "a user delegation key"

    @property
    def renewal_s(self) -> float:
        return min(3600, self._lifetime_s / RENEWALS)

    def upload(self, name: str, chunks: Callable[[], Iterable[bytes]]) -> None:
        """The name follows from the content, so a blob that has it is right."""
        if self.size(name) is None:
            self.put_chunks(name, chunks())

    def issue_ticket(self, lease: str) -> None:
        """Azure ML hands it to the job as an input, so the job's definition holds only its path."""
        self._keep_signed(self.renewal_s / 2)
        ticket = {"url": self.url, "folder": self._folder, "sas": self.sas, "lifetime": self._lifetime_s}
        self.put(ticket_name(lease), json.dumps(ticket).encode())

    def request(
        self,
        method: str,
        name: str | None,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        body: bytes | None,
        allowed: tuple[int, ...] = (),
    ) -> Reply:
        def once() -> Reply:
            self._keep_signed(self._lifetime_s / 4)
            return BlobStorage.request(self, method, name, query, headers, body, allowed)

        try:
            return call(_STEPS.get(method, "read a blob"), once, _passing, patience_s=PATIENCE_S)
        except BlobError as error:
            raise StorageRefusal(self.url, error, self._advice(error)) from None

    def _advice(self, error: BlobError) -> str:
        if error.code == "AuthorizationPermissionMismatch":
            return f"This login needs the role Storage Blob Data Contributor on the account {self._account}."
        if error.code == "AuthenticationFailed":
            return "Check this machine's clock. If the account's keys were changed, run `az ml workspace sync-keys`."
        return "Check that the account's firewall lets this machine in, and storageUrl if you have set it."

    def _keep_signed(self, oldest_s: float) -> None:
        with self._lock:
            if time.time() - self._signed_at < oldest_s:  # by the wall clock, which goes on while a laptop sleeps
                return
            now = datetime.datetime.now(datetime.UTC)
            expiry = now + min(datetime.timedelta(seconds=self._lifetime_s), _LONGEST)
            if self._key:
                terms: dict[str, Any] = {"permission": _RIGHTS, "expiry": expiry, "protocol": "https"}
                self.sas = generate_container_sas(self._account, self._container, self._key, **terms)
            else:
                self.sas = _delegated_sas(self._delegation_key(now, expiry), f"/blob/{self._account}/{self._container}")
            self._signed_at = now.timestamp()

    def _delegation_key(self, now: datetime.datetime, expiry: datetime.datetime) -> Any:
        with BlobServiceClient(self._account_url, self._api.credential, **TRANSPORT) as client:
            try:
                step = "get a delegation key"
                return self._api.call(step, lambda: client.get_user_delegation_key(now - _SKEW, expiry), brief=True)
            except AzureRefusal as error:
                if error.status != 403:
                    raise
                raise BlobError(403, error.code) from None


def _delegated_sas(key: Any, resource: str) -> str:
    """In the version of our requests. The SDK signs only in its newest, which emulators do not take."""
    fields = {"skoid": key.signed_oid, "sktid": key.signed_tid, "skt": key.signed_start, "ske": key.signed_expiry}
    fields |= {"sks": key.signed_service, "skv": key.signed_version}
    fields |= {"sp": _RIGHTS, "se": key.signed_expiry, "spr": "https", "sv": VERSION, "sr": "c"}
    signed = "\n".join((fields | {"resource": resource}).get(name, "") for name in _SIGNED.split())
    digest = hmac.digest(base64.b64decode(key.value), signed.encode(), "sha256")
    return urllib.parse.urlencode(fields | {"sig": base64.b64encode(digest).decode()})


class StorageRefusal(ServiceError):
    def __init__(self, url: str, error: BlobError, advice: str) -> None:
        super().__init__(f"cannot use the storage {url}: {error}. {advice}", permanent=not _passing(error))
        self.status = error.status


def _passing(error: Exception) -> bool:
    return isinstance(error, BlobError) and (error.status in (0, 408, 429) or error.status >= 500)
