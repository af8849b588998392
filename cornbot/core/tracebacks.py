"""An unexpected exception, described for a log or for a person."""

import os
import traceback
from pathlib import PurePath

from cornbot.core.errors import CornbotError

_FRAMES_SHOWN = 6


def where_raised(error: BaseException) -> str:
    """Its type and last frames. Its message is left out, since that may quote a chat."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(where_raised, error.exceptions[:3]))
    places = [
        f"{'/'.join(PurePath(frame.f_code.co_filename).parts[-2:])}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    name = type(error).__name__
    if isinstance(error, ImportError | NameError | AttributeError) and error.name:
        name += f" ({error.name})"
    elif isinstance(error, OSError) and isinstance(error.errno, int):
        name += f" ({os.strerror(error.errno)})"
    return f"{name} at {' < '.join(places[::-1][:_FRAMES_SHOWN])}" if places else name


def describe_exception(error: BaseException) -> str:
    """The message of one of ours, and `where_raised` of any other."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_exception, error.exceptions[:3]))
    return str(error) if isinstance(error, CornbotError) else where_raised(error)


def fault_notice(error: BaseException) -> str:
    return f"cornbot hit a fault ({type(error).__name__}). Its log says where."
