"""The OpenAI API, with the extensions that vLLM has made customary."""
