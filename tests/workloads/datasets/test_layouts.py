import csv
import gzip
import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests import standins
from workloads.datasets import Sample, Selection, check, find, fingerprint
from workloads.datasets.storage.decoding import decode
from workloads.datasets.tensors import Loader

MINE = Selection("folder:mine", ("a", "b"), N=12, holdout=0.2, size=16)


def contents(selection, data, target):
    """All that a trial sees."""
    sample = Sample(selection, data, 0)
    domains = [*sample.train, *sample.validation, sample.target(target)[0]]
    return [(x.numpy().tobytes(), y.tolist()) for x, y in Loader(domains, "cpu").chunks(64)]


def paths(images):
    listed = [Path(path) for group in images.collection.groups for path in group.paths]
    return [listed[index] for index in images.indices]


def test_a_messy_tree_gives_what_the_clean_one_gives(tmp_path):
    clean, messy = (standins.tree(tmp_path / kind / "mine") for kind in ("clean", "messy"))
    for folder in sorted(messy.glob("*/*")):
        (folder / "000.png").rename(folder / "000.PNG")
        (folder / "001.png").rename(folder / "001 café [1].png")
        (folder / "002.png").rename(tmp_path / f"{folder.parent.name}-{folder.name}")
        (folder / "002.png").symlink_to(tmp_path / f"{folder.parent.name}-{folder.name}")
        Image.open(folder / "003.png").convert("RGBA").save(folder / "003.png")
        Image.open(folder / "004.png").save(folder / "004.bmp")
        (folder / "004.png").unlink()
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.open(folder / "005.png").rotate(90).save(folder / "005.png", exif=exif)
        (folder / "loop").symlink_to(folder)
    for folder in (messy, messy / "a", messy / "a/cat"):
        for litter in (".DS_Store", "._000.png", "Thumbs.db", "notes.txt"):
            (folder / litter).write_text("litter")
        for litter in ("__MACOSX", ".ipynb_checkpoints"):
            standins.tree(folder / litter, per_class=1)
    (messy / "a/empty").mkdir()
    (messy / "b").rename(tmp_path / "elsewhere")
    (messy / "b").symlink_to(tmp_path / "elsewhere")
    assert find("folder:mine").domain_names(messy.parent) == ["a", "b", "c"]
    assert contents(MINE, messy.parent, "c") == contents(MINE, clean.parent, "c")


@pytest.mark.parametrize(
    ("mode", "extension"),
    [("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("LA", "png"), ("I;16", "png"), ("RGB", "webp")],
)
def test_every_colour_mode_decodes_to_the_same_grey(tmp_path, mode, extension):
    grey = Image.new("RGB", (9, 5), (102, 102, 102))
    image = Image.new(mode, (9, 5), 102 * 257) if mode == "I;16" else grey.convert(mode)
    image.save(tmp_path / f"image.{extension}")
    assert decode(tmp_path / f"image.{extension}", 4, 3) == pytest.approx(
        np.full((3, 4, 4), 102), abs=1
    )


def test_what_is_transparent_becomes_white(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert decode(tmp_path / "clear.png", 4, 3).min() == 255


def test_accented_names_match_however_the_disk_spells_them(tmp_path):
    standins.tree(tmp_path / "mine", [unicodedata.normalize("NFD", "été 1")], per_class=5)
    assert check(Selection("folder:mine", ("été 1",)), tmp_path, "été 1") == []


def test_labels_come_from_the_whole_dataset_when_a_domain_lacks_a_class(tmp_path):
    standins.tree(tmp_path / "mine", classes=("cat", "dog", "owl"), per_class=5)
    shutil.rmtree(tmp_path / "mine/a/cat")
    sample = Sample(Selection("folder:mine", ("a",)), tmp_path, 0)
    (train,) = sample.train
    assert sample.classes == ("cat", "dog", "owl")
    assert [sample.classes[y] for y in train.labels] == [path.parent.name for path in paths(train)]


def test_domainnet_follows_its_official_lists_and_selects_classes_by_name(tmp_path):
    classes = ("bat", "syringe", "t-shirt", "The_Mona_Lisa", "zebra")
    gaps = {("painting", "t-shirt"): (0, 1), ("painting", "syringe"): (3, 0)}
    standins.domainnet(tmp_path, classes=classes, counts=gaps)
    root = (tmp_path / "domain_net").rename(tmp_path / "domainnet")
    selection = Selection("domainnet", ("painting", "quickdraw"), classes=classes[1:])
    sample = Sample(selection, tmp_path, 0)
    for split, images in (("train", sample.train[1]), ("test", sample.target("real")[0])):
        listed = (root / f"{images.domain}_{split}.txt").read_text().split()[::2]
        assert set(paths(images)) == {root / path for path in listed if "/bat/" not in path}
        assert [sample.classes[y] for y in images.labels] == [p.parent.name for p in paths(images)]
    assert check(selection, tmp_path, "painting") == [
        'domainnet: the source "painting" has no training images of t-shirt',
        'domainnet: the target "painting" has no test images of syringe',
    ]


def test_domainnet_without_lists_tests_on_a_fifth(tmp_path):
    standins.domainnet(tmp_path, per_class=7, test_per_class=3, classes=("bat", "bear"))
    (tmp_path / "domain_net/real_test.txt").unlink()
    with pytest.raises(FileNotFoundError, match="needs both lists"):
        check(Selection("domainnet", ("real",)), tmp_path)
    (tmp_path / "domain_net/real_train.txt").unlink()
    sample = Sample(Selection("domainnet", ("real",)), tmp_path, 0)
    assert (len(sample.target("real")[0]), len(sample.target("sketch")[0])) == (4, 6)


def test_domainnet_with_its_real_counts_cannot_meet_m_25(shared, tmp_path):
    with (shared / "reference/domainnet_counts.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if r["class"] in standins.DOMAINNET_CLASSES]
    counts = {
        ("infograph", r["class"]): (int(r["infograph_train"]), int(r["infograph_test"]))
        for r in rows
    }
    standins.domainnet(tmp_path, per_class=0, test_per_class=0, counts=counts)
    selection = Selection("domainnet", ("infograph",), classes=standins.DOMAINNET_CLASSES)
    sample = Sample(selection, tmp_path, 0)
    assert len(sample.train[0]) == sum(train for train, _ in counts.values())
    assert len(sample.target("infograph", 25)[0]) == sum(min(25, n) for _, n in counts.values())
    assert "M is 25" in check(selection, tmp_path, "infograph", 25)[0]


def test_cinic_tells_its_halves_apart_by_name_and_tests_on_its_test_folder(data):
    sample = Sample(Selection("cinic10", ("imagenet",)), data, 0)
    train, test = paths(sample.train[0]), paths(sample.target("cifar")[0])
    assert {(p.parts[-3], p.name[:2]) for p in train} == {("train", "n0"), ("valid", "n0")}
    assert {(p.parts[-3], p.name[:5]) for p in test} == {("test", "cifar")}


def test_both_layouts_of_cifar_give_the_same_images(data, tmp_path):
    cifar = find("rotated_cifar10")
    for name in cifar.classes(data):
        group = cifar.images(data, "", name)
        for number, (image, tested) in enumerate(zip(group.images, group.test, strict=True)):
            folder = tmp_path / "cifar10" / ("test" if tested else "train") / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number:03}.png")
    selection = Selection("rotated_cifar10", (0, 60), classes=("bird", "cat"))
    assert contents(selection, tmp_path, 30) == contents(selection, data, 30)


def test_split_cifar_labels_each_pair_0_and_1(real_data):
    test, _ = Sample(Selection("split_cifar10", ("T1",)), real_data, 0).target("T2")
    found = {(path.parent.name, y) for path, y in zip(paths(test), test.labels, strict=True)}
    assert found == {("bird", 0), ("cat", 1)}


def test_a_cifar_batch_that_is_not_just_arrays_is_refused(tmp_path):
    standins.cifar10_batches(tmp_path)
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(b"cos\ngetcwd\n(tR.")
    with pytest.raises(OSError, match=r"test_batch.*calls os\.getcwd"):
        check(Selection("split_cifar10", ("T1",)), tmp_path)


def test_the_small_digits_are_scikit_learns():
    digits = load_digits()
    for name in range(10):
        images = find("rotated_digits").images(Path(), "", str(name)).images
        assert np.array_equal(images, np.rint(digits.images[digits.target == name] * 255 / 16))


def test_mnist_reads_the_same_gzipped_or_not_and_names_a_truncated_file(data, tmp_path):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for file in (data / "MNIST/raw").iterdir():
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    selection = Selection("rotated_mnist", (0,))
    assert fingerprint(selection, tmp_path) == fingerprint(selection, data)
    os.truncate(raw / "t10k-images-idx3-ubyte", 1000)
    with pytest.raises(OSError, match="t10k-images-idx3-ubyte"):
        check(selection, tmp_path)
