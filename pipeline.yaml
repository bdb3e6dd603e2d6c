# The demo. It needs no network: `make run`, or `shardwright run` in this folder.
output: build

steps:
  - type: source
    path: data/sample.jsonl

  - type: tokenize
    tokenizer: data/tokenizer

  - type: write-shard
    name: corpus
    documents_per_shard: 32
    splits: {validation: 10%}

  - type: validate

  - type: convert
    name: fast
    input: corpus
