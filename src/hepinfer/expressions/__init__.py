"""Expressions typed by users, parsed into trees and never executed as code."""

from hepinfer.expressions.functions import FUNCTIONS
from hepinfer.expressions.parser import DRAW, ORDINARY, parse, quoted
from hepinfer.expressions.tree import Node, node, walk

__all__ = ["DRAW", "FUNCTIONS", "ORDINARY", "Node", "node", "parse", "quoted", "walk"]
