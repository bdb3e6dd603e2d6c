"""The pydantic models that are not steps."""
