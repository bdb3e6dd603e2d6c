# The demo. It needs no network: `make run`, or `shardwright run` in this folder.
output: build
vars: {length: 64}

steps:
  - type: source
    path: data/sample.jsonl

  - type: tokenize
    tokenizer: data/tokenizer

  - type: write-shard
    name: corpus
    documents_per_shard: 32
    splits: {validation: 10%}

  - type: reindex
    name: clean
    drop_shorter_than: 16
    deduplicate: true

  - type: resegment
    name: short
    max_tokens: ${length}

  - type: validate

  - type: read-dataset
    name: mix
    sequence_length: ${length}

  - type: convert
    name: fast
    input: corpus

  # Conversations, of which only the assistant's turns are learned.
  - type: source
    path: data/chat.jsonl
    columns: {id: id, messages: messages, tools: tools}

  - type: tokenize
    tokenizer: data/tokenizer

  - type: write-shard
    name: chat
