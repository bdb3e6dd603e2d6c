"""The `token_data` section: a value for each token. It is measured and can be copied, but is not interpreted."""

from shardwright.formats.fast_llm.section import Section
from shardwright.formats.tables import Table


class Reader(Section):
    opening, closing = b"token data begin", b"token data end"

    def parse(self, start: Table) -> int:
        self.empty = not self.count("num_tokens")
        values = start.then(self.count("num_tokens") * self.volume("shape") * self.data_type()[1], "u1")
        return values.then(self.count("num_documents") + 1, "<i8").end
