"""The options of `tpu up` and `tpu delete`. The short ones are ctpu's."""

from dataclasses import dataclass

from trialyard.cli.options import Settings, switch, value, word


@dataclass
class Up(Settings):
    folder: str | None = word("folder", "where the TPU is recorded (default: $TF_ARTIFACTS_DIR)", "?")
    name: str | None = value("NAME", "default: trialyard- and a random id", flags=("-n", "--name"))
    zone: str | None = value("ZONE", "default: us-central1-c", flags=("-z", "--zone"))
    size: str | None = value("TYPE", "the accelerator type (default: v2-8)", flags=("-s", "--size"))
    version: str | None = value(
        "VERSION",
        "a runtime version, or TensorFlow's, such as 2.17.0 (default: the type's runtime)",
        flags=("-v", "--version"),
    )
    project: str | None = value("ID", "default: gcloud's", flags=("-p", "--project"))
    network: str | None = value("NAME", "the VPC network", flags=("-g", "--network"))
    ttl: str | None = value("DURATION", "after which it deletes itself, and counts as expired (default: 24h)")
    dry_run: bool = switch("print what would be sent, and create nothing")


@dataclass
class Delete:
    folder: str | None = word("folder", "that `tpu up` wrote (default: $TF_GFILE_DIR)", "?")
    wait: str | None = value("DURATION", "how long to look for a TPU that is not visible yet (default: 2m)")
