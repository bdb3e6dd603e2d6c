"""What `inspect` finds (`facts`), and its two views of that (`terminal` and `page`)."""
