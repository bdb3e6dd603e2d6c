"""The `token_data` section: a value for each token. It is measured and can be copied, but is not interpreted."""

from shardwright.formats.fast_llm.excerpt import Excerpt, Excerptable, Stretch, cumulative
from shardwright.formats.tables import Offsets, Table


class Reader(Excerptable):
    opening, closing = b"token data begin", b"token data end"
    keys = ("advantages", "old_log_probabilities")

    def parse(self, start: Table) -> int:
        tokens = self.count("num_tokens")
        self.empty = not tokens
        self._width = self.volume("shape") * self.data_type()[1]
        self._values = start.then(tokens * self._width, "u1")
        table = self._values.then(self.count("num_documents") + 1, "<i8")
        self._offsets = Offsets(table, tokens, f"cumulative counts of {self.key!r}")
        return table.end

    def excerpt(self, start: int, stop: int) -> Excerpt:
        offsets, first, last = cumulative(self._offsets, start, stop)
        fields = {"type": "token_data", "num_documents": stop - start, "num_tokens": last - first}
        fields |= {"shape": self.config["shape"], "data_type": self.data_type()[0]}
        values = Stretch(self._values, first * self._width, last * self._width)
        return Excerpt(self, fields, [values, offsets], first == last)
