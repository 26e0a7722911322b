"""Every size at which the work takes another route. The executors' plans apply them."""

# Forms of the information
MAX_HESSIAN = 4096  # coefficients up to which a Hessian is formed
PLAIN_ELIMINATION = 64  # coefficients up to which compiled code factorises without LAPACK on a CPU
WRITTEN_OUT_FACTOR = 12  # coefficients up to which it factorises without cuSOLVER on a GPU
ALWAYS_HESSIAN = 128  # coefficients up to which a fit of few rows forms one at every step
MAX_BATCH_COEFFICIENTS = 1024
COLUMN_PRODUCTS = 128  # columns up to which a vector family's Gram matrices come from products of pairs of columns
SHARED_PRODUCT_CELLS = 2**24  # the most values that those products may take for a batch's shared design
ORDINARY_SLOPES = 512  # columns that a wider design keeps as slopes, once its large factors are absorbed ...
ORDINARY_SLOPE_CELLS = 2**27  # ... if they take no more values than this

# NumPy around one compiled row function, where a fused program would take longer to compile than it saves
HOST_CELLS = 2**19  # rows times coefficients of one model
HOST_ROW_OVERHEAD = 8  # columns that evaluating a row is worth
HOST_HESSIAN_WORK = 2**26  # rows times coefficients squared
HOST_BATCH_CELLS = 2**21  # rows times models
HOST_BATCH_COEFFICIENTS = 16  # NumPy factorises many matrices a column at a time

# Blocks of rows
SMALL_ROWS = 1024  # up to this many rows are one block, and are orthonormalised by QR
QUICK_ROWS = 4096  # up to here a row function is compiled without optimisation
ROWWISE_BLOCK = 2**13
THREADED_ROWS = 2**18  # from here the host's passes run on several threads ...
THREADED_BLOCK = 2**15  # ... in blocks that take longer than handing them over
BLOCKS_PER_THREAD = 3  # fewer take less time than handing them over
ACCELERATOR_ROWS = 2**18  # from here an accelerator gets blocks that are larger ...
ACCELERATOR_SCALE = 32  # ... by this factor
ENCODED_CELLS = 2**22  # of a streamed design, that a formula is evaluated on at once ...
ENCODED_ROWS = (2**13, 2**16)  # ... within these numbers of rows
TILE_ROWS = {"cpu": 512, "default": 2**16}  # multiplied at once: in a CPU's cache, or in few large products

# Shortcuts of a tall fit
PILOT_STRIDE = 16  # one row in this many gives a start ...
PILOT_CELLS = 2**23  # ... or fewer, so that they take no more values than this ...
PILOT_ROWS = 4096  # ... if that leaves this many rows ...
PILOT_ROWS_PER_COEFFICIENT = 30  # ... and this many for each coefficient
UNCHECKED_STEP_CELLS = 2**24  # rows times coefficients from which the last Newton step gets no pass of its own
PROGRESS_CELLS = 2**24  # a smaller fit that takes long is only compiling, which a bar cannot show
PROGRESS_ABSORBED_ROWS = 2**20  # likewise

# Chunks of models
CPU_CHUNK_CELLS = 2**17  # values in one array of a chunk, so that a pass over its rows stays in cache
CPU_CHUNK_MODELS = 1024  # more gain nothing, and a few slow models would cost a large chunk's time
HOST_CHUNK_CELLS = 2**16
QUICK_BATCH_CELLS = 2**14  # up to here a compiled batch runs in less time than optimising its program would take
ARRAYS_IN_FLIGHT = 64  # a generous count of the arrays of a chunk's size that an accelerator holds
PILOT_MODELS = 512  # or one chunk, if that is fewer, find a start for the shapes ...
PILOT_CHUNKS = 8  # ... in a batch of this many times as many
STRAGGLERS = 16  # a chunk stops when one model in this many is left, and those go on together later

# The columns of a scan
SCAN_READ_CELLS = 2**23  # values that are read at once ...
SCAN_READ_COLUMNS = 4096  # ... in no more columns than this
SCAN_CHUNK_CELLS = 2**18  # values in one array of a compiled chunk, on a CPU

# A sparse penalty's working set
WORKING_SETS = (64, 256, 512, 1024, 2048, MAX_HESSIAN)  # few, because each compiles programs of its own


def fits_on_host(rows: int, coefficients: int) -> bool:
    """Whether NumPy should do one model's products, around one compiled row function."""
    is_small = rows * (coefficients + HOST_ROW_OVERHEAD) <= HOST_CELLS and rows * coefficients**2 <= HOST_HESSIAN_WORK
    return is_small or coefficients <= 1  # a null model's products cost nothing
