"""What `validate` checks, and how its work is cut."""
