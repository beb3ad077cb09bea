"""The export helper. docs/exporting.md describes it."""
