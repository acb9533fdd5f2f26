import pytest

from tests.rigs.platforms import PLATFORMS

ON_KUBERNETES = ["kubernetes", "kubeflow", "frameworkcontroller", "adl"]


@pytest.fixture(
    params=[
        *("local", "remote", "hybrid"),
        *(pytest.param(name, marks=pytest.mark.pods) for name in ON_KUBERNETES),
        *(pytest.param(name, marks=pytest.mark.platform) for name in PLATFORMS),
    ]
)
def service(request, yard, sshd):
    """Points `yard` at each service in turn. Gives the rig of those that have one."""
    rigs = {
        "local": lambda: {"platform": "local"},
        "remote": lambda: sshd().service({"workingDirectory": "~/odd 'dir' $x"}),
        "hybrid": lambda: [rigs["local"](), rigs["remote"]()],
    }
    if request.param in ON_KUBERNETES:
        yard.service = request.getfixturevalue("namespace").service(request.param)
    elif request.param in PLATFORMS:
        rig = request.getfixturevalue("rig")(request.param)
        yard.service = rig.service()
        return rig
    else:
        yard.service = rigs[request.param]()
    return None
