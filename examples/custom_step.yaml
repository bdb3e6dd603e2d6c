# A step of your own, from filters.py beside this file. The manifest counts the rows that it drops.
#   shardwright run examples/custom_step.yaml
output: build/custom_step

steps:
  - type: source
    path: ../data/sample.jsonl

  - type: filters:DropShort
    min_chars: 100

  - type: tokenize
    tokenizer: EleutherAI/pythia-70m

  - type: write-shard
