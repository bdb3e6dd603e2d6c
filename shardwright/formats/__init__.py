"""Byte layouts, each with its reader and its writer."""
