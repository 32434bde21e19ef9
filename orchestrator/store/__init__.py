"""Everything that outlives a run. docs/store.md describes the columns of `records/`.

records/                The results, in the store's only `*.parquet` files, since users glob.
failures/, logs/, ...   The other `tables`, as Parquet in files named `*.part`.
journal/                The newest rows of all tables.
grids/                  Each submitted grid and its cells. Reading them needs no workload code.
defaults/               Each parameter's default when the store first saw it. Ids rest on these.
checkpoints/, models/   What trials passed to `trial.save` and `trial.keep`, as pickles.
trials/, resumable/     Trials' own folders, and what resuming them needs.
observed/               What each checkpoint and unfinished folder was made from.
live/                   Curves and output of unfinished trials.
runs/, tuning/          Claims, and the progress of submits and searches.
accesses/               While submits run, logs of the files that trials share.
index/                  A cache that lets a grid read only its own results.
drafts/, damaged/       Files that are being written, and those that failed their checksum.
code/, accepted/        The sources and accepted edits that earlier releases saved.
"""
