/* The checkpoints of format/torch/parallel.h, as the names of their files tell them. */
#pragma once

/* What it is, or NULL. */
const char *tm_parallel_by_name(const char *path);
