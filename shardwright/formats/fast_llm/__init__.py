"""Fast-LLM's single file: marked sections, then a JSON config that gives each one's type and place."""
