from .bundled import bundled_graph as bundled_graph
from .bundled import bundled_table as bundled_table
from .datasets import facebook100 as facebook100
from .matrices import sliding_windows as sliding_windows
from .readers import read_data as read_data
from .readers import read_graph as read_graph
from .readers import read_libsvm as read_libsvm
from .readers import read_matrix as read_matrix
