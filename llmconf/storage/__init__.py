"""Strict, versioned JSON and files that are never left half written."""
