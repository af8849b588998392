"""An unexpected exception, described for a log or for a person."""

import traceback
from pathlib import PurePath


def where_raised(error: BaseException) -> str:
    """Its type and last frames. Its message is left out, since that may quote a chat."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(where_raised(inner) for inner in error.exceptions[:3])
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = (f"{'/'.join(PurePath(f.filename).parts[-2:])}:{f.lineno}" for f in reversed(frames))
    return f"{type(error).__name__} at {' < '.join(places)}"


def fault_notice(error: BaseException) -> str:
    return f"cornbot hit a fault ({type(error).__name__}). Its log says where."
