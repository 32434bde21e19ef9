import shutil
from types import SimpleNamespace

import pytest

from benchmarks.testbed import Testbed


@pytest.fixture(scope="module")
def bed(root):
    """Hosts in network namespaces, one of which serves S3."""
    weed = shutil.which("weed")
    if weed is None:
        pytest.skip("the S3 tests need SeaweedFS's `weed` on PATH")
    with Testbed() as testbed:
        server = testbed.host("storage")
        yield SimpleNamespace(net=testbed, server=server, bucket=testbed.start_s3(server, weed))
