import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from orchestrator.cli.data import app
from orchestrator.errors import InputError, OrchError
from tests import standins
from workloads.datasets import Sample, Selection, catalog, check
from workloads.datasets.builtin.trees import DUPLICATES, OfficeHome, Pacs, TerraIncognita, Vlcs
from workloads.datasets.fetching.camera_traps import SPLITS
from workloads.datasets.fetching.releases import RELEASES, Address


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        resumes = server.resumes and self.headers["Range"] and self.headers["If-Range"] == tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.requests.append((self.path[1:], start))
        self.send_response(206 if resumes else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cut])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A server on loopback, which also stands in for every published address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut, server.resumes = {}, [], None, True
        server.url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, release in RELEASES.items():

            def addresses(published=release.addresses):
                return [Address(server.url + a.name, a.name, a.md5) for a in published()]

            monkeypatch.setitem(RELEASES, name, replace(release, addresses=addresses))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def into(tmp_path):
    return tmp_path / "into"


@pytest.fixture
def pacs_zip(tmp_path):
    standins.tree(tmp_path / "kfold", Pacs.domains, per_class=2)
    return archive(tmp_path / "PACS", "zip", tmp_path, "kfold")


def archive(name, kind, root, top="."):
    return name.with_name(shutil.make_archive(name, kind, root, top).rpartition("/")[2])


def orch(*arguments, data):
    return CliRunner().invoke(app, [*map(str, arguments), "--data", str(data)])


def count(name, data):
    inventory = catalog.check(name, data, lambda *_: None)
    assert not inventory.problems
    return sum(map(sum, inventory.counts.values()))


def visible(data):
    return [path.name for path in data.glob("[!.]*")]


def test_a_download_is_unpacked_into_place_once(server, pacs_zip, into):
    server.files["PACS.zip"] = pacs_zip.read_bytes()
    assert "Downloading PACS.zip" in orch("get", "pacs", data=into).stderr
    assert "already there" in orch("get", "PACS", data=into).stdout
    assert (count("pacs", into), len(server.requests)) == (16, 1)
    assert not list(into.rglob("*.zip"))


@pytest.mark.parametrize(("resumes", "changed"), [(True, False), (False, False), (True, True)])
def test_a_broken_download_resumes_where_that_is_sound(server, pacs_zip, into, resumes, changed):
    server.files["PACS.zip"], server.cut, server.resumes = pacs_zip.read_bytes(), 5000, resumes
    error = orch("get", "pacs", data=into).exception
    assert (type(error), visible(into)) == (OrchError, [])
    assert "again to resume" in str(error)
    server.cut = None
    if changed:
        server.files["PACS.zip"] = b"preamble" + server.files["PACS.zip"]
    assert orch("get", "pacs", data=into).exit_code == 0
    assert server.requests[-1] == ("PACS.zip", 5000 if resumes and not changed else 0)
    assert count("pacs", into) == 16


def test_an_address_that_has_moved_points_to_from(into):
    assert "--from" in str(orch("get", "cinic10", data=into).exception)


def test_a_web_page_in_place_of_the_archive_is_not_kept(server, pacs_zip, into):
    server.files["PACS.zip"] = b"<html>Quota exceeded</html>"
    assert "not an archive" in str(orch("get", "pacs", data=into).exception)
    server.files["PACS.zip"] = pacs_zip.read_bytes()
    assert orch("get", "pacs", data=into).exit_code == 0


def test_published_files_must_have_their_checksum_and_a_mirrors_need_not(server, data, into):
    server.files = {file.name: file.read_bytes() for file in (data / "MNIST/raw").iterdir()}
    assert "checksum" in str(orch("get", "mnist", data=into).exception)
    orch("get", "colored_mnist", "--from", server.url, data=into)
    assert count("mnist", into) == 700


@pytest.mark.parametrize(
    ("name", "root", "top", "images"),
    [("cinic10", "CINIC-10", ".", 180), ("cifar10", ".", "cifar-10-batches-py", 180)],
)
def test_the_published_tar_layouts_are_recognised(data, tmp_path, into, name, root, top, images):
    orch("get", name, "--from", archive(tmp_path / name, "gztar", data / root, top), data=into)
    assert count(name, into) == images


@pytest.mark.parametrize(
    ("name", "origin", "images"),
    [("mnist", "MNIST", 70_000), ("cifar10", "cifar10.zip", 9800), ("pacs", ".", 9991)],
)
def test_real_archives_and_folders_are_recognised(shared, into, name, origin, images):
    assert orch("get", name, "--from", shared / "data" / origin, data=into).exit_code == 0
    assert (count(name, into) if name == "mnist" else len([*into.rglob("*.jpg")])) == images
    assert "already there" in orch("get", name, data=into).stdout


def test_domainnet_comes_a_domain_at_a_time_and_then_only_what_is_missing(server, tmp_path, into):
    root = standins.domainnet(tmp_path, classes=("bat", "bear")) / "domain_net"
    zips = [archive(tmp_path / name, "zip", root, name) for name in standins.DOMAINNET_DOMAINS]
    result = orch("get", "domainnet", "--from", zips[0], "--from", zips[1], data=into)
    assert "still lacks" in result.stdout
    assert 'lacks the domain "real"' in str(orch("check", "domainnet", data=into).exception)
    server.files = {file.name: file.read_bytes() for file in (*zips[2:], *root.glob("*.txt"))}
    server.files[DUPLICATES] = b""
    assert "lacks" not in orch("get", "domainnet", data=into).stdout
    assert count("domainnet", into) == 48


@pytest.fixture
def domainnet(server, tmp_path):
    """Puts all of a small DomainNet on the server."""
    root = standins.domainnet(tmp_path, classes=("bat", "bear")) / "domain_net"
    zips = [archive(tmp_path / name, "zip", root, name) for name in standins.DOMAINNET_DOMAINS]
    server.files = {file.name: file.read_bytes() for file in (*zips, *root.glob("*.txt"))}
    server.files[DUPLICATES] = b"real/bat/real_001_000002.jpg\n"
    return dict(server.files)


def test_bad_files_of_domainnet_cost_no_other_download(server, domainnet, into):
    server.files["infograph.zip"] = domainnet["infograph.zip"][:-100]
    server.files["real_test.txt"] = b"\n<!DOCTYPE html><title>Log in &amp; retry</title>"
    del server.files["painting.zip"]
    error = str(orch("get", "domainnet", data=into).exception)
    for cause in ("cannot unpack infograph.zip", "web page ('Log in & retry')", "404", "The rest"):
        assert cause in error
    server.files, server.requests = domainnet, []
    assert "lacks" not in orch("get", "domainnet", data=into).stdout
    assert [name for name, _ in server.requests] == [
        "real_test.txt",
        "infograph.zip",
        "painting.zip",
    ]
    assert count("domainnet", into) == 48


def test_a_full_disk_costs_no_download(server, domainnet, into, monkeypatch):
    usage = shutil.disk_usage(into.parent)
    with monkeypatch.context() as patch:
        full = into / "domain_net/painting"
        patch.setattr(
            shutil, "disk_usage", lambda _: usage._replace(free=1) if full.exists() else usage
        )
        assert "Make room" in str(orch("get", "domainnet", data=into).exception)
    assert [file.name for file in into.rglob("*.zip")] == ["quickdraw.zip"]
    assert orch("get", "domainnet", data=into).exit_code == 0
    assert sorted(name for name, _ in server.requests) == sorted(domainnet)


def test_a_folder_of_domainnets_archives_is_enough(domainnet, tmp_path, into):
    (tmp_path / "saved").mkdir()
    assert "holds no" in str(
        orch("get", "domainnet", "--from", tmp_path / "saved", data=into).exception
    )
    for name, content in domainnet.items():
        (tmp_path / "saved" / name).write_bytes(content)
    assert orch("get", "domainnet", "--from", tmp_path / "saved", data=into).exit_code == 0
    assert count("domainnet", into) == 48


def test_only_the_file_with_a_wrong_sha256_is_refused(server, domainnet, into, monkeypatch):
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in domainnet.items()}
    addresses = [Address(server.url + name, name, sha256=sums[name]) for name in domainnet]
    release = replace(RELEASES["domainnet"], addresses=lambda: addresses)
    monkeypatch.setitem(RELEASES, "domainnet", release)
    server.files["real.zip"] = b"preamble" + domainnet["real.zip"]
    assert "real.zip does not have the" in str(orch("get", "domainnet", data=into).exception)
    assert len(visible(into / "domain_net")) == len(domainnet) - 1


def test_a_web_page_does_not_replace_a_partial_download(server, pacs_zip, into):
    for content, cut in ((pacs_zip.read_bytes(), 5000), (b"<html>", None)):
        server.files["PACS.zip"], server.cut = content, cut
        assert orch("get", "pacs", data=into).exit_code
    server.files["PACS.zip"] = pacs_zip.read_bytes()
    assert orch("get", "pacs", data=into).exit_code == 0
    assert server.requests[-1] == ("PACS.zip", 5000)


def test_domainbeds_split_leaves_out_the_duplicates_on_its_list(domainnet, into):
    orch("get", "domainnet", data=into)

    def images_and_warnings(split):
        selection = Selection("domainnet", ("real",), split=split)
        warned = any(DUPLICATES in warning for warning in check(selection, into))
        return len(Sample(selection, into, 0).train[0].collection), warned

    assert (images_and_warnings("domainbed"), images_and_warnings("pool")) == (
        (7, False),
        (8, False),
    )
    (into / "domain_net" / DUPLICATES).unlink()
    assert images_and_warnings("domainbed") == (8, True)


@pytest.mark.parametrize(
    ("name", "kind", "top"), [("vlcs", Vlcs, "VLCS"), ("office_home", OfficeHome, "OfficeHome_1")]
)
def test_domainbeds_archives_are_recognised(tmp_path, into, name, kind, top):
    root = standins.tree(tmp_path / top, kind.domains, per_class=2)
    standins.write(root, f"{kind.domains[0]}/cat/cut.jpg", "cat", (64, 64))
    cut = root / kind.domains[0] / "cat/cut.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    orch("get", name, "--from", archive(tmp_path / name, "gztar", tmp_path, top), data=into)
    inventory = catalog.check(name, into, lambda *_: None)
    assert list(inventory.counts) == list(kind.domains)
    assert len(inventory.problems) == (name != "vlcs")


def test_terra_incognita_is_sorted_by_its_annotations(server, tmp_path, into):
    categories = [{"id": n, "name": name} for n, name in enumerate(("cat", "dog", "car"))]
    (tmp_path / "notes").mkdir()
    for split, location in zip(SPLITS, (38, 43, 46, 100, 7), strict=True):
        images = [{"id": n, "location": location, "file_name": f"{split}{n}.jpg"} for n in range(3)]
        for image in images:
            standins.write(tmp_path / "images", image["file_name"], "cat")
        pairs = [{"image_id": i, "category_id": c} for i, c in ((0, 0), (0, 0), (1, 1), (2, 2))]
        content = {"images": images, "categories": categories, "annotations": pairs}
        (tmp_path / f"notes/{split}_annotations.json").write_text(json.dumps(content))
    notes, images = (archive(tmp_path / n, "gztar", tmp_path, n) for n in ("notes", "images"))
    assert "is missing" in str(orch("get", "terra_incognita", "--from", notes, data=into).exception)
    server.files["eccv_18_annotations.tar.gz"] = notes.read_bytes()
    server.files["eccv_18_all_images_sm.tar.gz"] = images.read_bytes()
    orch("get", "terra_incognita", data=into)
    inventory = catalog.check("terra_incognita", into, lambda *_: None)
    assert inventory.counts == {domain: [1, 1] for domain in TerraIncognita.domains}
    copy = tmp_path / "copy"
    assert orch("get", "terra_incognita", "--from", into, data=copy).exit_code == 0


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, into, kind):
    file = tmp_path / "archive"
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as zipped:
            zipped.writestr("../../../../escaped", "")
    else:
        member = tarfile.TarInfo("../../../../escaped" if kind == "tar" else "escaped")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        with tarfile.open(file, "w") as tarred:
            tarred.addfile(member, io.BytesIO())
    error = orch("get", "pacs", "--from", file, data=into).exception
    assert isinstance(error, InputError)
    assert "escaped" in str(error)
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_truncated_archive_leaves_nothing_in_place(data, tmp_path, into, kind):
    file = archive(tmp_path / "cut", kind, data, "CINIC-10")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 1024 * 1000])
    assert "cannot unpack" in str(orch("get", "cinic10", "--from", file, data=into).exception)
    assert visible(into) == []


def test_a_damaged_mnist_file_leaves_nothing_in_place(tmp_path, into):
    raw = standins.mnist(tmp_path) / "MNIST/raw"
    (raw / "t10k-labels-idx1-ubyte.gz").write_text("noise")
    assert "damaged" in str(orch("get", "mnist", "--from", raw, data=into).exception)
    assert visible(into) == []


def test_wrong_input_exits_2_and_names_the_cause(pacs_zip, into):
    (into / "mine").mkdir(parents=True)
    for arguments, cause in [
        (("check", "mine"), 'did you mean "folder:mine"'),
        (("get", "folder:new", "--from", pacs_zip), f"{into}/new/DOMAIN/CLASS/"),
        (("get", "pac"), 'did you mean "pacs"'),
        (("get", "pacs", "--from", "absent.zip"), "absent.zip is neither"),
        (("get", "cinic10", "--from", pacs_zip), "lacks train, valid, test"),
        (("check", "mnist"), "orch data get"),
        (("check", "folder:absent"), "there is no folder"),
    ]:
        error = orch(*arguments, data=into).exception
        assert isinstance(error, InputError)
        assert cause in str(error)


def test_check_counts_by_domain_and_class_and_names_every_unreadable_file(tmp_path):
    root = standins.tree(tmp_path / "mine", ["[red]", "b"], ["[bold]cat", "dog"], per_class=3)
    shutil.rmtree(root / "b/dog")
    table = [
        line.split() for line in orch("check", "folder:mine", data=tmp_path).stdout.split("\n")
    ]
    for row in (["class", "[red]", "b"], ["[bold]cat", "3", "3"], ["dog", "3", "0"]):
        assert row in table
    (root / "b/[bold]cat/empty.jpg").touch()
    (root / "[red]/dog/gone.png").symlink_to(tmp_path / "gone")
    error = orch("check", "folder:mine", data=tmp_path).exception
    assert isinstance(error, InputError)
    assert "empty.jpg" in str(error) and "gone.png" in str(error)
