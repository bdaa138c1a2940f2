"""What an observation holds, worked out once. Nothing here imports SB3."""
