# Megatron shards for pretraining, with GPT-2's tokenizer from the hub.
#   shardwright run examples/pretraining.yaml
#   shardwright run examples/pretraining.yaml --set tokenizer=EleutherAI/pythia-70m
output: build/pretraining
vars:
  tokenizer: openai-community/gpt2

steps:
  - type: source
    path: ../data/sample.jsonl

  - type: tokenize
    tokenizer: ${tokenizer}

  - type: write-shard
    splits: {validation: 10%}
