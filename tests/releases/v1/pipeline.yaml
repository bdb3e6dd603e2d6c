# What made `stored/`. Never run it again: that folder must stay as manifest version 1 was first written.
output: stored
steps:
  - {type: source, path: rows.jsonl, columns: {id: id, tokens: tokens, loss_masking_spans: masked}, vocab_size: 65536}
  - {type: write-shard, name: masked}
  - {type: write-shard, name: plain, drop_spans: true}
  - {type: reindex, name: long, input: masked, drop_shorter_than: 3}
  - {type: resegment, name: short, max_tokens: 4}
  - {type: read-dataset, name: mix, input: masked, sequence_length: 6, pad: 0, token_budget: 24, root: /data}
