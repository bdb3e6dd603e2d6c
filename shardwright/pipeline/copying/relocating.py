"""Renews the configs of mixtures that have moved."""

from shardwright.pipeline.copying.inventory import built_in, output_and_folders, sound_manifest
from shardwright.pipeline.copying.sites import site_at, whole
from shardwright.reading.manifests import OUTSIDE, read_manifest, refuse_unfinished
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.storage.locations import is_folder, listing


def relocate(path: str, root: str | None) -> dict[str, list[str]]:
    """For each mixture's place in the output, the configs that had to be written."""
    output, folders = output_and_folders(path)
    site = site_at(output, root)
    if folders == list(built_in(output)) and is_folder(outside := site.at(OUTSIDE)):
        folders += [folder for name in listing(outside) for folder in built_in(f"{outside}/{name}")]
    wanted = {}
    for folder in folders:
        refuse_unfinished(folder)
        if (read_manifest(folder) or {}).get("mixture"):
            place = folder[len(output) :].lstrip("/")
            wanted[place] = site.config_files(Mixture.of(folder, sound_manifest(folder)), place)
    renewed: dict[str, list[str]] = {place: [] for place in wanted}
    for place, files in wanted.items():
        for file, data in files.items():
            if whole(site.at(file)) != data:
                site.put(file, data)
                renewed[place].append(file[len(place) + 1 :])
    return renewed
