from .existence import LEAST_SHARE as LEAST_SHARE
from .existence import check_noise as check_noise
from .existence import refuse_collinear as refuse_collinear
from .prediction import Forecast as Forecast
from .prediction import regressions as regressions
from .prediction import unsuitable as unsuitable
