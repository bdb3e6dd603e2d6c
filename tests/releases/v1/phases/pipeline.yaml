# What made `stored/` and `pipeline.lock`, in release 0.4. Never run it again: they must stay as they were written.
output: stored
steps:
  - {type: source, path: rows.jsonl, columns: {tokens: ids}, attributes: [score], vocab_size: 100}
  - {type: write-shard}
  - {type: read-dataset, name: main, sequence_length: 4, token_budget: 12, trainers: []}
  - {type: reindex, name: good, input: corpus, where: {score: {min: 1}}}
  - {type: read-dataset, name: later, sequence_length: 4, token_budget: 12, trainers: [], after: main}
