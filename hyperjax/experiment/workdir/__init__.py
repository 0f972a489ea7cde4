"""The files of a work directory. Nothing here knows of a task or a network."""
