"""The `patch` section: images. It is measured and can be copied, but is not interpreted."""

from shardwright.formats.fast_llm.section import Section
from shardwright.formats.tables import Table


class Reader(Section):
    opening, closing = b"patch begin", b"patch end"

    def parse(self, start: Table) -> int:
        patches, images, documents = map(self.count, ("num_patches", "num_patch_groups", "num_documents"))
        self.empty = not patches
        pixels = start.then(patches * self.volume("patch_shape") * self.data_type()[1], "u1")
        return pixels.then(3 * patches + images + 2 * (documents + 1), "<i4").end
