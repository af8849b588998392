"""OpenAI's Chat Completions protocol, for programs such as Open WebUI."""
