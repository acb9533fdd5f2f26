"""A workspace of the test's own, reached as a user reaches a cloud that the SDK does not know."""

from tests.rigs.aml.jobs import ENDED
from tests.rigs.aml.workspace import PATH, Workspace
from tests.rigs.platforms import PlatformRig


class Rig(PlatformRig):
    STEPS = ("write a blob", "create", "delete a blob")  # only a job that waits is cancelled: see test_aml_faults
    LIBRARIES = ("azure.ai.ml", "azure.identity", "azure.storage.blob")

    def __init__(self, yard, monkeypatch):
        super().__init__(yard, monkeypatch)
        self.workspace = Workspace(yard.root)
        self.jobs = self.workspace.jobs
        self.inject = self.workspace.server.inject
        for name, value in self.workspace.client_env().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("AZUREML_CURRENT_CLOUD", "AzureCloud")  # the SDK sets it, and this puts it back

    def service(self, **keys):
        return {key: value for key, value in (self.workspace.section() | keys).items() if value is not None}

    def leftovers(self):
        return [name for name, job in list(self.jobs.items()) if job.status not in ENDED]

    def add_stranger(self, name="trialyard-a1b2c3d4e5", tags=None):
        job = {"jobType": "Command", "command": "sleep 600 & trap exit TERM; wait", "tags": tags or {}}
        job |= {"environmentId": f"{PATH}/environments/curated/versions/3", "computeId": f"{PATH}/computes/cluster"}
        self.workspace.submit(name, job)
        return name

    def assert_one_job_for_each(self, starts, exit_codes):
        failed = "Execution failed. User process exited with status code {}."
        ends = [job.error or job.status for job in self.jobs.values() if job.status != "Canceled"]
        assert set(ends) >= {failed.format(code) if code else "Completed" for code in exit_codes}

    def blobs(self):
        return [blob.name for blob in self.workspace.container.list_blobs()]

    def close(self):
        self.workspace.close()
