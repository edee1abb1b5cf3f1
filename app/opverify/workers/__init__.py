"""Where backends and the judge run: supervised processes that may crash, hang or be killed."""
