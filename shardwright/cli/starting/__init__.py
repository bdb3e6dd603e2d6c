"""What plain `init` is made of."""
