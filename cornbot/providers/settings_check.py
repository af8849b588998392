"""Check a model's settings against its provider, offline and without loading an SDK."""

from difflib import get_close_matches

from cornbot.config.settings import ModelSettings
from cornbot.providers import api_keys, plugins, pricing

PROVIDERS = ("anthropic", "ollama", "openai")
"""Each is a module of this package, imported only when a model uses it."""


def provider_problem(label: str, settings: ModelSettings) -> str | None:
    """Why this model cannot be used, as far as can be told offline and without its SDK."""
    model = settings.as_model(label)
    if model.api and model.provider != "openai":
        return f'models.{label}.api is only for the provider "openai". Remove it.'
    if settings.monthly_cost and not pricing.has_price(settings):
        return (
            f'models.{label}.monthly_cost cannot be kept, because the price of "{model.name}" is'
            " unknown. Add input_price and output_price, in US dollars for a million tokens."
        )
    if model.provider not in PROVIDERS:
        known = [*PROVIDERS, *plugins.installed()]
        if model.provider in known:
            return None
        near = get_close_matches(model.provider.lower(), known, n=1)
        fix = f'Did you mean "{near[0]}"?' if near else "Install the package that provides it."
        return (
            f'models.{label}.provider is "{model.provider}", which is neither built in nor an'
            f" installed executor ({', '.join(known)}). {fix}"
        )
    for name in ("max_tokens", "num_ctx"):
        if type(model.options.get(name, 0)) is not int:
            return f"models.{label}.options.{name} must be a whole number, without quotes."
    for name, kind, example in (
        ("reasoning", dict, '{ effort = "low" }'),
        ("text", dict, '{ verbosity = "low" }'),
        ("include", list, '["message.output_text.logprobs"]'),
    ):
        if model.api == "responses" and not isinstance(model.options.get(name, kind()), kind):
            return f"models.{label}.options.{name} must have the form {example}."
    key, variable = api_keys.api_key(model), api_keys.key_variable(model)
    if key is None and variable:
        return (
            f'models.{label}.api_key is missing, and the provider "{model.provider}" needs one.'
            f" Set api_key, api_key_file or api_key_env there, or the variable {variable}."
        )
    if key and not (key.isascii() and key.isprintable()):
        return f"models.{label}.api_key holds a character that no key has. Copy the key again."
    return None
