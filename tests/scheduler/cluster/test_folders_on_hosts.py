"""A script's folder on hosts that share no disk: through S3, and through the submit."""

import json
from pathlib import Path

import pytest

from tests.lab import Lab, wait_for

SCRIPT = """
import json, os, socket, sys, time
from pathlib import Path

out, signs, host = Path(sys.argv[1]), Path(os.environ["ORCH_DATA"]), socket.gethostname()
hosts = (out / "checkpoint").read_text().split() if (out / "checkpoint").exists() else []
for step in range(len(hosts) + 1, 5):
    with open(os.environ["ORCH_METRICS"], "a") as metrics:
        print(json.dumps({"step": step, "host": host}), file=metrics)
    if step == 3 and not (signs / "go").exists():
        (signs / f"waiting-{host}").touch()
        time.sleep(600)
    hosts.append(host)
    (out / "checkpoint").write_text(" ".join(hosts))
"""


@pytest.mark.slow
def test_a_script_resumes_on_another_node_from_what_was_sent(bed, tmp_path):
    for name in ("lab", "signs", "tmp"):
        (tmp_path / name).mkdir()
    head = bed.net.host("head")
    address = bed.net.start_head(head)
    workers = {name: bed.net.host(name) for name in ("one", "two")}
    for host in workers.values():
        host.hide(tmp_path / "lab")
        host.hide(tmp_path / "tmp")
        host.environment = {**host.environment, "TMPDIR": str(tmp_path / "tmp")}
        bed.net.join(host, "--num-cpus=1")
    signs, store = tmp_path / "signs", f"{bed.bucket}/folders"
    lab = Lab(tmp_path / "lab", bed.net.environment | {"ORCH_DATA": str(signs)})
    lab.prefix = head.prefix(lab.folder)
    lab.write("train.py", SCRIPT)
    lab.write("grid.yaml", "command: python train.py {dir}\ncheckpoint_every: 0.5s")

    def shown(store):
        return json.loads(lab.read("show", "--json", "--store", store))

    try:
        submit = lab.start("submit", "grid.yaml", "--address", address, "--store", store)
        first = wait_for(lambda: next(signs.glob("waiting-*"), None)).name.removeprefix("waiting-")
        (second,) = set(workers) - {first}
        wait_for(lambda: shown(store)["files"] == {"checkpoint": len("one two")})
        (signs / "go").touch()
        workers[first].kill()
        lab.finish(submit)
        steps = lab.export("--steps", "--ids", "--store", store)
        assert steps["host"].to_list() == [first, first, second, second]
        assert steps["dir"][0].startswith(f"{store}/trials/")

        said = lab.orch("submit", "grid.yaml", "--address", address, "--store", "mine").stderr
        assert "cannot reach the store" in said
        assert Path(shown("mine")["dir"], "checkpoint").read_text().split() == [second] * 4
    finally:
        lab.close()
