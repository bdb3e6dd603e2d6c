"""Conversations: from messages, through a chat template, to IDs and the spans to learn."""
