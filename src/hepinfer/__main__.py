"""`python -m hepinfer`."""

from hepinfer.cli import program

program()
