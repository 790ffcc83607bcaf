train: null  # a file, a folder or a Hub dataset, or a list of them
val: null  # null cuts a seeded split from train
test: null
columns: {}  # our field → your column, or a dotted path into one
ignore_columns: null  # those that are neither read nor taken for a verdict
header: null  # the columns' names, for a file without them
encoding: null  # a codec's name; null is UTF-8 or UTF-16
sheet: null  # of a workbook, or the key of a list of rows in a JSON file; or `all`
min_score: null  # the lowest rating or relevance score that is good enough
skip_bad_rows: null  # true leaves out the rows that cannot be read, and counts them
allow_target_in_prompt: null  # true is for tasks whose answer stands in the prompt
publish_sources: null  # true names the records' `source` values in the card and the record
val_fraction: 0.1
folds: null  # K also trains K times, with each fold as validation, for a mean and a spread
fold: null  # the one of those folds, from 1, that is this run's validation split
num_workers: 0
cache_dir: null  # null is $TENSORCODE_CACHE, or else ~/.cache/tensorcode
batch_size: ${batch_size}
micro_batch_size: ${micro_batch_size}
seed: ${seed}
