"""Renews the configs of mixtures that have moved."""

from posixpath import dirname

from shardwright.pipeline.copying.inventory import built_in, named_in_output, output_and_folders, sound_manifest
from shardwright.pipeline.copying.sites import site_at, whole
from shardwright.reading.manifests import OUTSIDE, file_faults, read_manifest, refuse_unfinished
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.storage.faults import damaged
from shardwright.storage.locations import is_folder, listing
from shardwright.trainers.compatibility import MEGATRON, RETURNN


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
            mixture = Mixture.of(folder, sound_manifest(folder))
            if {config.trainer for config in site.configs(mixture, place) if config.files} & {MEGATRON, RETURNN}:
                _check_named_files(mixture)
            wanted[place] = site.config_files(mixture, place)
    renewed: dict[str, list[str]] = {place: [] for place in wanted}
    for place, files in wanted.items():
        for file, data in files.items():
            if whole(site.at(file)) != data:
                site.put(file, data)
                renewed[place].append(file[len(place) + 1 :])
    return renewed


def _check_named_files(mixture: Mixture) -> None:
    """A mixture that was taken along alone, as by `cp -rL`, may lie beside other datasets of the same names."""
    records = (mixture.listed[link] | {"path": path} for path, link in named_in_output(mixture))
    for fault in file_faults(dirname(mixture.folder), records):
        cause = f"its configs would name {fault.file}, which is missing or is not the file that it was made from"
        raise damaged(mixture.folder, "", cause, "Move the whole output, or use `shardwright copy` on this mixture.")
