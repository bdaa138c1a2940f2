"""
What files of earlier versions need in order to open, and nothing else. Each migration has a fixture in ``tests/fixtures``.

This package lies below the code that calls it, so it finds today's classes by their names, as a pickle does.
"""
