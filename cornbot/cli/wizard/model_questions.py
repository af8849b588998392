"""The questions about the model: its provider, name, address, key and budget."""

import asyncio
import os
import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import click

from cornbot.cli.diagnostics.models import try_model
from cornbot.cli.diagnostics.result import CheckResult
from cornbot.cli.wizard.flags import Flags
from cornbot.cli.wizard.prompts import Prompts
from cornbot.config import value_types
from cornbot.config.settings import ModelSettings, Settings
from cornbot.core.clock import Clock
from cornbot.providers import plugins
from cornbot.providers.settings_check import PROVIDERS, provider_problem

_DEFAULT_MODELS = {"ollama": "llama3.2"}
_DEFAULT_URLS = {
    "anthropic": "https://api.anthropic.com",
    "ollama": "http://127.0.0.1:11434",
    "openai": value_types.OPENAI_URL,
}
_DEFAULT_DAILY_TOKENS = 500_000


@dataclass(frozen=True, slots=True)
class _Answers:
    """The answers so far. None marks a question that is still to be asked."""

    provider: str | None = None
    name: str | None = None
    base_url: str | None = None
    api_key: str | None = None


def ask_model(
    flags: Flags, prompts: Prompts, runner: asyncio.Runner, settings: Settings
) -> ModelSettings:
    """Ask for a model's settings until a trial request works, or the person keeps them anyway."""
    answers, provider = _Answers(), None
    while True:
        if answers.provider is None:
            previous = provider
            question = "The model's provider: ollama, anthropic, or openai for any like it"
            provider = prompts.ask("--provider", flags.provider, question, _provider, "ollama")
            if previous and previous != provider:
                prompts.forget("--model", "--base-url")
                flags = replace(flags, model=None, base_url=None, api_key_file=None)
        assert provider
        answers = _ask_missing(flags, prompts, provider, answers)
        model = ModelSettings.model_validate(
            {
                "provider": provider,
                "name": answers.name,
                "base_url": answers.base_url or None,
                "api_key": answers.api_key or None,
            }
        )
        if problem := provider_problem("default", model):
            result = CheckResult("FAIL", "model default", problem)
        elif flags.offline:
            break
        else:
            if provider == "ollama":
                click.echo("Trying the model. Loading it can take a minute or two.")
            with_model = settings.model_copy(update={"models": {"default": model}})
            result = runner.run(try_model(with_model, "default", Clock()))
        if (step := prompts.review(result, is_online_check=not problem)) == "continue":
            break
        answers = _without_failed_answer(answers, result.text) if step == "repeat" else _Answers()
    return model.model_copy(update={"daily_tokens": _ask_budget(flags, prompts, model) or None})


def _ask_missing(flags: Flags, prompts: Prompts, provider: str, answers: _Answers) -> _Answers:
    def parse_url(text: str) -> str:
        return text and value_types.model_url(text, provider)

    name, url, key = answers.name, answers.base_url, answers.api_key
    if name is None:
        default = _DEFAULT_MODELS.get(provider)
        name = prompts.ask(
            "--model", flags.model, "The model's name", value_types.non_empty, default
        )
    if url is None:
        default = _DEFAULT_URLS.get(provider, "")
        url = prompts.ask("--base-url", flags.base_url, "Its server's address", parse_url, default)
    # A key was given for one server, and must not be sent to another without asking.
    if answers.base_url is None and key:
        key = None
    if key is None and (provider != "ollama" or flags.api_key_file):
        variable = f"{provider.upper()}_API_KEY"
        known = os.environ.get(variable, "").strip() if _is_own_server(provider, url) else ""
        question = f"Its API key (Enter for {f'${variable}' if known else 'none'})"
        key = prompts.ask_secret("api_key", flags.api_key_file, question, optional=True) or known
    return _Answers(provider, name, url, key)


def _without_failed_answer(answers: _Answers, error: str) -> _Answers:
    """Drop the answer that the error message points to, or all answers if it points to none.

    This has to match on text, because executors, including plugins, report errors only as text that
    names the setting to correct.
    """
    if "has no model" in error:
        needs_path = "must end in /v1" in error
        return replace(answers, name=None, base_url=None if needs_path else answers.base_url)
    if "api_key" in error and answers.api_key is not None:
        return replace(answers, api_key=None)
    if "base_url" in error:
        return replace(answers, base_url=None)
    return _Answers()


def _ask_budget(flags: Flags, prompts: Prompts, model: ModelSettings) -> int | None:
    host = urlsplit(model.base_url or "").hostname or ""
    is_paid = model.provider == "anthropic" or (model.api_key and not value_types.is_loopback(host))
    if flags.daily_tokens is not None or not is_paid:
        return flags.daily_tokens
    if prompts.interactive:
        question = "This model costs money. A daily budget, in tokens (0 for none)"
        return prompts.ask("--daily-tokens", None, question, _count, str(_DEFAULT_DAILY_TOKENS))
    text = "This model costs money, and has no daily budget. Set one with --daily-tokens."
    CheckResult("warn", "model default", text).show()
    return None


def _is_own_server(provider: str, url: str) -> bool:
    if provider == "openai":
        return value_types.is_openai_itself(url)
    return url == _DEFAULT_URLS.get(provider)


def _provider(text: str) -> str:
    known = [*PROVIDERS, *plugins.installed()]
    if (name := str(value_types.provider_name(text))) not in known:
        raise ValueError(f"is not one of: {', '.join(known)}.")
    return name


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}|[0-9]{1,3}([ ,_][0-9]{3}){1,4}", text.strip()):
        raise ValueError("is not a whole number, such as 500000.")
    return int(re.sub(r"\D", "", text))
