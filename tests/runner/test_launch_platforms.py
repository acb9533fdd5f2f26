"""The nodes of a lease meet on each platform that can give several."""

import pytest

from tests.runner import ranks
from tests.runner.ranks import measured

pytestmark = pytest.mark.platform

TWO_NODES = {
    "aml": {"nodes": 2},
    "openpai": {"nodes": 2},
    "ray": {"nodes": 2, "cpuNumber": 0.01},
    "slurm": {"nodes": 2, "reuseMode": False},
    "tpu": {"acceleratorType": "v4-16"},
}
CALL_THE_MASTER = """
import socket
where = me["MASTER_ADDR"], int(me["MASTER_PORT"])
if me["NODE_RANK"] == "0":
    socket.create_server(("", where[1])).accept()
while me["NODE_RANK"] == "1" and socket.socket().connect_ex(where):
    time.sleep(0.1)
"""


@pytest.mark.parametrize("name", TWO_NODES)
def test_a_rank_reaches_the_master_and_reports_under_its_node(yard, rig, name):
    yard.service = rig(name).service(**TWO_NODES[name])
    ranks.write(yard, "local", CALL_THE_MASTER)
    yard.run()
    assert measured(yard)["line"] == measured(yard)["node/return_code"] == {(0, 0): 0, (1, 0): 0}
    yard.assert_nothing_left()
