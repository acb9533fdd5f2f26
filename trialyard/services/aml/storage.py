"""An experiment's folder in a datastore, and the signatures that open it. The account's key stays in this process."""

import datetime
import json
import os
import ssl
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

import certifi
from azure.storage.blob import BlobServiceClient, generate_container_sas

from trialyard.runner.jobs.azure_main import ticket_name
from trialyard.runner.transport.azure_storage import BlobError, BlobStorage, Reply
from trialyard.services.aml.api import Api, AzureRefusal
from trialyard.services.aml.login import TRANSPORT
from trialyard.services.aml.request import cache_folder
from trialyard.services.base import ServiceError
from trialyard.services.calls import call

PATIENCE_S = 20.0  # It is short, because a release must not wait long, and a channel just reconnects.
RENEWALS = 8  # How often a signature is renewed within its life. It is renewed at least hourly.
_SKEW = datetime.timedelta(minutes=15)  # The most that our clock may differ from Azure's.
_LONGEST = datetime.timedelta(days=7) - _SKEW  # The longest life of a delegation key.
_RIGHTS = "racwdl"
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
        self._signed_at = self._tickets_at = 0.0
        self._key: str | None = None
        self.url = f"{self._account_url}/{self._container}"
        trusted = os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where()  # The SDK trusts the same.
        tls = ssl.create_default_context(**{"capath" if os.path.isdir(trusted) else "cafile": trusted})  # type: ignore[arg-type]
        super().__init__(self.url, folder, "", tls)
        if type(store.credentials).__name__ == "AccountKeyConfiguration":
            try:
                self._key = api.account_key(datastore)
                self.names("runners")
                return
            except ServiceError as error:
                if error.status != 403:
                    raise
            self._key, self._signed_at = None, 0.0  # We may not read the key, or the account takes none.
        self.names("runners")

    @property
    def signed_with(self) -> str:
        return "the account's key" if self._key else "a user delegation key"

    @property
    def renewal_s(self) -> float:
        return min(3600, self._lifetime_s / RENEWALS)

    def upload(self, name: str, chunks: Iterable[bytes]) -> None:
        """The name follows from the content, so a blob that has it is right."""
        if self.size(name) is None:
            self.put_chunks(name, chunks)

    def issue_ticket(self, lease: str) -> None:
        """Azure ML hands it to the job as an input, so the job's definition holds only its path."""
        self._keep_signed(self.renewal_s / 2)
        ticket = {"url": self.url, "folder": self._folder, "sas": self.sas, "lifetime": self._lifetime_s}
        ticket["cache"] = cache_folder()
        self.put(ticket_name(lease), json.dumps(ticket).encode())

    def renew_tickets(self, leases: Iterable[str]) -> None:
        """Gives the jobs a new signature, if it is time for one."""
        if time.time() - self._tickets_at >= self.renewal_s:
            for lease in leases:
                self.issue_ticket(lease)
            self._tickets_at = time.time()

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
            return call(_STEPS.get(method, "read a blob"), once, _is_transient, patience_s=PATIENCE_S)
        except BlobError as error:
            problem = f"cannot use the storage {self.url}: {error}. {self._advice(error)}"
            raise ServiceError(problem, permanent=not _is_transient(error), status=error.status) from None

    def _advice(self, error: BlobError) -> str:
        if error.code == "AuthorizationPermissionMismatch":
            return f"This login needs the role Storage Blob Data Contributor on the account {self._account}."
        if error.code == "AuthenticationFailed":
            return "Check this machine's clock. If the account's keys were changed, run `az ml workspace sync-keys`."
        return "Check that the account's firewall lets this machine in, and storageUrl if you have set it."

    def _keep_signed(self, oldest_s: float) -> None:
        with self._lock:
            if time.time() - self._signed_at < oldest_s:  # The wall clock goes on while a laptop sleeps.
                return
            now = datetime.datetime.now(datetime.UTC)
            expiry = now + min(datetime.timedelta(seconds=self._lifetime_s), _LONGEST)
            delegated = None if self._key else self._delegation_key(now, expiry)
            terms: dict[str, Any] = {"permission": _RIGHTS, "expiry": expiry, "protocol": "https"}
            self.sas = generate_container_sas(self._account, self._container, self._key, delegated, **terms)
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


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, BlobError) and (error.status in (0, 408, 429) or error.status >= 500)
