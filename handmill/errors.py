"""The failures that users are told about in a sentence, without a traceback."""


class UsageError(ValueError):
    """The call or its input is unusable. The command line exits with status 2."""


class SourceError(Exception):
    """One source cannot be processed. Its cause is recorded and the run goes on."""


class PermanentError(SourceError):
    """Trying again will not help: the video is private, removed, blocked, too long or unreadable."""


class NotYetError(SourceError):
    """The video is live or announced. Waiting within this run will not help, and a later run tries again."""


class RateLimitError(SourceError):
    """The site wants fewer requests."""


class BotCheckError(SourceError):
    """The site wants proof of a person, so further links to it would fail too."""
