"""Train any agent to withstand changes of its images. Nothing here imports SB3, or knows an env or a file."""
