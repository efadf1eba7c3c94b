"""Graphs as text and as JSON, in the forms that TVM 0.19 writes. See docs/relay-formats.md."""
