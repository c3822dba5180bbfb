from .base import Shape as Shape
from .base import Slot as Slot
from .compiled import CompiledShape as CompiledShape
from .compiled import Kernels as Kernels
from .graph import shape_of as shape_of
