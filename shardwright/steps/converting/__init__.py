"""How `convert` looks at a shard, rewrites it, and checks what it wrote."""
