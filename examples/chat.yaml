# Conversations to packed samples in which only the assistant's turns are learned.
#   shardwright run examples/chat.yaml
#   shardwright run examples/chat.yaml --set train_on=last
output: build/chat
vars:
  train_on: assistant

steps:
  - type: source
    path: ../data/chat.jsonl
    columns: {id: id, messages: messages, tools: tools}

  - type: tokenize
    tokenizer: ../data/tokenizer
    train_on: ${train_on}
    max_tokens: 512
    overlong: drop

  - type: write-shard

  - type: read-dataset
    sequence_length: 512
