"""Read recordings of any kind, and bring them to what an agent observes."""
