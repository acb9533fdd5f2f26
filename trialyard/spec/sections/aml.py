"""The section of Azure ML."""

from typing import Literal

from pydantic import (
    PositiveInt,
)

from trialyard.spec.sections.base import NNI_IMAGE, Section


class AmlSection(Section):
    platform: Literal["aml"]
    subscription_id: str
    resource_group: str
    workspace_name: str
    compute_target: str
    docker_image: str = NNI_IMAGE
    max_trial_number_per_gpu: PositiveInt = 1
