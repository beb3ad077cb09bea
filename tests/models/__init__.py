"""The models that the tests serve, and their cached packages."""
