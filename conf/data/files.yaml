train: null  # a file, a folder or a Hub dataset
val: null  # null cuts a seeded split from train
test: null
columns: {}  # our field → your column
val_fraction: 0.1
num_workers: 0
cache_dir: null  # null is $TENSORCODE_CACHE, or else ~/.cache/tensorcode
batch_size: ${batch_size}
micro_batch_size: ${micro_batch_size}
seed: ${seed}
