"""The machinery of `shardwright preprocess`: a reader and a stage with Megatron's rules, for the shard writer."""
