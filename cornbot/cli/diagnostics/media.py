"""Check the settings for transcribing, speaking and drawing, without sending anything."""

from collections.abc import Iterator

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import Settings


def check_media(settings: Settings) -> Iterator[CheckResult]:
    if settings.voice:
        from cornbot.media.transcription import transcription_problem

        yield _result("voice", settings.voice.name, transcription_problem(settings.voice))
    if settings.speech:
        from cornbot.features.speech.synthesis import speech_problem

        yield _result("speech", settings.speech.name, speech_problem(settings.speech))
    if settings.images:
        from cornbot.media.openai_media_client import missing_key

        yield _result("images", settings.images.name, missing_key(settings.images, "images"))


def _result(table: str, model: str, problem: str | None) -> CheckResult:
    if problem:
        return CheckResult("FAIL", table, problem)
    return CheckResult("ok", table, f"{model} is set up; nothing was sent.")
