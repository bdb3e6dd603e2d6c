"""The `patch` section: images. It is measured and can be copied, but is not interpreted."""

from shardwright.formats.fast_llm.excerpt import Excerpt, Excerptable, Stretch, cumulative
from shardwright.formats.tables import Offsets, Table


class Reader(Excerptable):
    opening, closing = b"patch begin", b"patch end"
    keys = ("image_patches",)

    def parse(self, start: Table) -> int:
        patches, images, documents = map(self.count, ("num_patches", "num_patch_groups", "num_documents"))
        self.empty = not patches
        self._width = self.volume("patch_shape") * self.data_type()[1]
        self._pixels = start.then(patches * self._width, "u1")
        self._positions = self._pixels.then(patches, "<i4")
        self._grid = self._positions.then(2 * patches, "<i4")
        self._patches = Offsets(self._grid.then(documents + 1, "<i4"), patches, "cumulative patch counts")
        self._sizes = self._patches.table.then(images, "<i4")
        self._images = Offsets(self._sizes.then(documents + 1, "<i4"), images, "cumulative image counts")
        return self._images.table.end

    def excerpt(self, start: int, stop: int) -> Excerpt:
        patches, first, last = cumulative(self._patches, start, stop)
        images, first_image, last_image = cumulative(self._images, start, stop)
        counts = {"num_documents": stop - start, "num_patches": last - first}
        counts["num_patch_groups"] = last_image - first_image
        kind = {"patch_shape": self.config["patch_shape"], "data_type": self.data_type()[0]}
        per_patch = (self._pixels, self._width), (self._positions, 1), (self._grid, 2)
        stretches = [Stretch(table, first * each, last * each) for table, each in per_patch]
        stretches += [patches, Stretch(self._sizes, first_image, last_image), images]
        return Excerpt(self, {"type": "patch", **counts, **kind}, stretches, first == last)
