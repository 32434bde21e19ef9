"""Makes TerraIncognita from Caltech Camera Traps, with DomainBed's locations and classes."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from workloads.datasets.builtin.trees import TerraIncognita
from workloads.datasets.storage.listing import image_files, is_litter

CLASSES = frozenset(
    {"bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel"}
)
SPLITS = ("train", "cis_val", "cis_test", "trans_val", "trans_test")


def sort_by_location(folders: Sequence[Path], out: Path) -> list[Path]:
    """Returns no folder if there are no annotations, as when the images are sorted already."""
    files = {
        file.name.removesuffix("_annotations.json"): file
        for folder in folders
        for file in folder.rglob("*_annotations.json")
        if not is_litter(file.name)
    }
    if not files:
        return []
    if lacking := [f"{split}_annotations.json" for split in SPLITS if split not in files]:
        raise ValueError(f"the annotations of Caltech Camera Traps lack {', '.join(lacking)}")
    images = {Path(path).name: path for folder in folders for path in image_files(folder)}
    for place in {place for split in SPLITS for place in _places(files[split])}:
        if place.name not in images:
            raise ValueError(
                f"the annotations name the image {place.name}, which is missing. "
                "Give eccv_18_all_images_sm.tar.gz too, with another --from"
            )
        (out / place.parent).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(images[place.name], out / place)
    return [out]


def _places(file: Path) -> Iterator[Path]:
    """`domain/class/image` for each annotation that counts. An image can be in several classes."""
    try:
        content = json.loads(file.read_bytes())
        classes = {category["id"]: category["name"] for category in content["categories"]}
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            image, name = images[annotation["image_id"]], classes[annotation["category_id"]]
            domain = f"location_{image['location']}"
            if domain in TerraIncognita.domains and name in CLASSES:
                yield Path(domain, name, Path(image["file_name"]).name)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read the annotations in {file.name}: {error!r}") from error
