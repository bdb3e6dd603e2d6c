"""Which files belong together, by the names that the formats state."""

from collections.abc import Callable, Collection

from shardwright.formats import npy, registry
from shardwright.formats.format import INDEX, Format
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file


def _formats_of(data: str) -> list[Format]:
    return [format for format in registry.every_format() if data.endswith(format.data_suffix)]


def stem(location: str) -> str:
    """Without a suffix that we know. Other dots belong to the name."""
    return location.removesuffix(next(filter(location.endswith, registry.suffixes()), ""))


def index_name(data: str) -> str | None:
    return next((format.side_names(data, INDEX)[0] for format in _formats_of(data) if format.index_suffix), None)


def data_name(index: str) -> str | None:
    paired = (each for each in registry.every_format() if each.index_suffix and index.endswith(each.index_suffix))
    return next((format.data_names(index)[0] for format in paired), None)


def data_beside(side: str, exists: Callable[[str], bool] = is_file) -> str | None:
    """The data file that is there, if this is one of its side files."""
    return next(filter(exists, (name for each in registry.every_format() for name in each.data_names(side))), None)


def index_beside(data: str) -> str | None:
    index = index_name(data)
    return index if index and is_file(index) and _belong(data, index) else None


def _belong(data: str, index: str) -> bool:
    shared = [format for format in _formats_of(data) if format.shares_suffixes]
    return all(format.owns(open_storage(data), open_storage(index)) for format in shared)


def others_beside(data: str, roles: Collection[str]) -> dict[str, str]:
    """By role, those of these side files that are there."""
    names = [
        (role, name)
        for format in _formats_of(data)
        for role in format.other_suffixes
        if role in roles
        for name in reversed(format.side_names(data, role))
    ]
    return {role: name for role, name in names if is_file(name)}


def corpus_suffixes(files: Collection[str], bare: bool) -> tuple[str, ...]:
    """Those that mark a data file or an index among these files. `bare` if a dtype was given.

    Where shared suffixes are a corpus's, every file with one counts, so that none is left out for want of its partner.
    """
    found = registry.suffixes(shared=False)
    for format in registry.every_format():
        if format.shares_suffixes and format.index_suffix:
            own = (file for file in files if file.endswith(format.data_suffix) and index_name(file) in files)
            if any(map(index_beside, own)):
                found += format.data_suffix, format.index_suffix
    return (*found, npy.SUFFIX) if bare else found


def is_second_choice(data: str, bare: bool) -> bool:
    """Beside other formats such a file may be a copy of them, and programs rely on a folder giving only the others."""
    return any(format.shares_suffixes for format in _formats_of(data)) and not (bare and data.endswith(npy.SUFFIX))


def is_other_table(file: str) -> bool:
    """Whether it has the suffix of OLMo's index, but is none."""
    data = data_name(file)
    if not data or not data.endswith(npy.SUFFIX) or (is_file(data) and index_beside(data)):
        return False
    return not registry.recognise(open_storage(file), open_storage(file))


def is_unread(data: str, index: str) -> bool:
    """Whether the table beside an array holds something else than its documents, so that a `dtype` reads it bare."""
    return data.endswith(npy.SUFFIX) and not registry.recognise(open_storage(data), open_storage(index))


def lost_partners(files: Collection[str], found: Collection[str]) -> list[str]:
    """Those of the `files` that were passed over which look like a part of the corpus whose indexes were `found`."""
    lost = []
    for format in registry.every_format():
        if not format.shares_suffixes or not (suffix := format.index_suffix):
            continue
        is_array = format.data_suffix == npy.SUFFIX  # which says too little where nothing was found
        if any(index.endswith(suffix) for index in found) or not (found or is_array):
            own = (file for file in files if file.endswith((format.data_suffix, suffix)))
            lost += [file for file in own if not (data_beside(file) or is_other_table(file) or _is_real_array(file))]
    return lost


def _is_real_array(file: str) -> bool:
    return file.endswith(npy.SUFFIX) and bool(npy.header_size(open_storage(file)))
