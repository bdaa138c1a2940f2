"""Read users' files, and keep their work safe on disk. Nothing here imports SB3."""
