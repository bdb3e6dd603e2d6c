"""What `show` is made of."""
