"""All that the package knows about the insides of SB3's models, policies and wrappers."""
