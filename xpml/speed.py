"""The thresholds that exist only for speed: any value gives a right result.

The name or the comment gives the unit. Each group starts with the benchmark job that sets it.
Those of k-means, and `SEARCH_IN_TURN_ROWS`, can change which optimum or candidate is found.
"""

# "logistic 150 × 6". Past these, Newton's method gains under 20% on L-BFGS.
NEWTON_VALUES = 1 << 17  # Rows times parameters.
NEWTON_FLOPS = 7e6  # In one Hessian.
# "linear 150 × 6". On so little X, a pass in float64, or one that refines θ, costs next to nothing.
FREE_FLOAT64_BYTES = 1 << 18
FREE_REFINEMENT_BYTES = 1 << 21
THREADED_BYTES = 1 << 14  # On less, BLAS uses one thread anyway.
# "logistic 5,000 × 400" and "digits". A Hessian's price is in passes over X.
FIRST_HESSIAN_PASSES = 40  # The most to pay before a fit has proved hard.
DEAR_HESSIAN_PASSES = 7  # A dearer one is used sparingly.
EVERY_STEP_BYTES = 1 << 17  # On so little X, even an easy fit takes one at every step.
LOW_RANK_PASSES = 3.5  # Before a dearer Hessian, a low-rank one is tried,
LOW_RANK, LOW_RANK_ROWS, LOW_RANK_STEPS = 16, 1024, 25  # of this rank, sample and patience.
EXACT_HESSIAN_FLOPS = 3e7  # Below this, drawing a sample costs more than it saves.
HESSIAN_SAMPLE_COLUMNS = 180  # With c times as many, a sample is at most 1 / c of the rows.
SKINNY_COLUMNS = 32  # So few logits are laid out by column.
# "logistic 1M × 100"
SAMPLED_START_ROWS = 2000  # The smallest sample that is worth a fit of its own.
RUNS = 32  # A pass hands its blocks to the threads in at most so many stretches.
GRAM_BLOCK_ROWS = 2560  # "linear 5,000 × 400". Enough to outweigh merging the products.
# "linear 1M × 100". A product of one panel fits OpenBLAS's limit for skipping the packing.
PANEL_ROWS, PANEL_COLUMNS = 128, 32
PANEL_LEAST_ROWS, PANEL_MOST_COLUMNS = 1024, 160
# "linear predict, 5,000 × 400". A light pass over less ends before threads could share it.
LIGHT_PASS_BYTES = 12 << 20
# "logistic 2,500 × 5,000". With more rows, wide X tries descent before its row space.
LARGE_WIDE_ROWS = 2048
# "L1" and "search"
WORKING_SET_SPARE = 64  # The fewest features that a working set has beyond those in use.
WORKING_SET_ROWS = 20_000  # On more, a logistic fit keeps a smaller set.
WORKING_SET_PARAMETERS = 2048  # With more in use, a Hessian costs more than it saves.
SEARCH_GRAM_FEATURES = 2048  # Up to here a search keeps each fold's whole scatter.
SEARCH_ROW_SPACES = 11  # Ten folds of wide X keep theirs, in case the grid grows.
ADMM_FIRST_FEATURES = 64  # Its working sets double from at least this size.
ADMM_BATCH_VALUES = 1 << 15  # Coefficients. Folds with more each get a thread.
SEARCH_BATCH_VALUES = 1 << 21  # Coefficients that are solved for together.
# "PCA 100,000 × 2,000"
LANCZOS_PASSES = 25  # What block Lanczos usually takes, to set against a whole decomposition.
LANCZOS_SIDE = 500  # Rows and columns. With fewer, a whole decomposition takes milliseconds.
# "PCA 5,000 × 400". Subspace iteration needs so many features, and so many for each of its vectors.
SUBSPACE_FEATURES, SUBSPACE_FEATURES_PER_VECTOR = 150, 6
# "sparse". X is broad with more features than these, and then no n × n matrix is the first choice.
BROAD_SPARSE_FEATURES = 1024
BROAD_CHUNKS_FEATURES = 4096
VERY_BROAD_FEATURES = 4096  # Up to here one is the fallback, which takes about a minute.
BLOCK_VALUES_PER_COLUMN = 8  # A block's summary has an entry for every column.
SPARSE_PRODUCT_COST = 400  # Dense multiplications, for one of two stored values.
# "raw table"
THREADED_COLUMN_ROWS = 20_000  # Longer columns are read on threads.
FEW_ROWS = 32  # So few are encoded cell by cell.
SEARCH_IN_TURN_ROWS = 50_000  # On more rows of level codes, a search fits candidates one by one.
BY_CATEGORY_NUMBERS = 256  # With more columns of numbers, their Hessian costs many passes.
SCIPY_CODES = 1 << 14  # With more level codes in a block, SciPy's products repay their set-up.
DENSE_LEVEL_VALUES = 1 << 18  # Rows times levels, up to which a pipeline writes dummy columns out.
# "Dask"
MERGED_AT_ONCE = 8  # Summaries, by one task.
INLINE_JOB_BYTES = 1 << 15  # A larger formula is sent to each worker once, not with each task.
# "network 60,000"
GATHERED_BYTES, GATHERED_BATCHES = 8 << 20, 12  # Of rows that are copied together.
THREADED_STEP_FLOPS = 4e6  # A larger mini-batch step gives BLAS its threads back.
# "k-means"
KMEANS_SAMPLE_ROWS, KMEANS_ROWS_PER_CLUSTER = 20_000, 80  # The first steps are on such a sample.
KMEANS_SEEDING_ROWS = 3000  # The starts are tried on so many, or on 15 for each cluster.
KMEANS_STARTS_FLOPS = 4e7  # In one step of all the starts.
# "recommender"
ALS_CG_STEPS = 2  # Conjugate-gradient steps on each user and item in a sweep.
BUCKET_PADDING, GPU_BUCKET_PADDING = 1.12, 1.4  # A GPU would rather pad than launch more kernels.
BUCKETS_PER_TASK = 4  # Handed to a thread together.
GPU_BUCKET_VALUES = 1 << 25  # An H100 squares so many while a bucket's kernels launch.
# With --gpu: "4M × 256". CuPy reduces the columns of a tall matrix on few threads.
GPU_TALL_ROWS, GPU_FOLD_ROWS = 4096, 512
GPU_FEW_BINS = 256  # Atomic additions to so few places queue up.
# With --gpu: "upload" and "fit and answer". No card has measured the last yet.
STAGING_BYTES, UPLOAD_THREADS = 16 << 20, 8
AUTO_GPU_VALUES = 4_000_000  # From here on, backend="auto" takes the GPU.
