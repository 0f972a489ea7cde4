"""The one exception that the commands report as a message rather than a traceback."""


class UserError(ValueError):
    """Something that the user can put right: a setting, a path or a file."""
