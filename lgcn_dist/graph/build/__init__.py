"""The passes of `prepare`. Each task reads and writes files, so that any process can run it."""
