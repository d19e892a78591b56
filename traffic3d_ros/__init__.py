from pkgutil import extend_path

# The generated messages live in the built package of this name, which has its own __init__.py.
__path__ = extend_path(__path__, __name__)
